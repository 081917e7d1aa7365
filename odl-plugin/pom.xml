<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.opendaylight.odlparent</groupId>
    <artifactId>odlparent-lite</artifactId>
    <version>14.1.3</version>
    <relativePath/>
  </parent>

  <groupId>org.sfcnfp</groupId>
  <artifactId>sfc-nfp</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <modules>
    <module>model</module>
    <module>provider</module>
    <module>feature</module>
    <module>karaf</module>
  </modules>
</project>
