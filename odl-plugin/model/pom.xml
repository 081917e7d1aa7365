<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.opendaylight.mdsal</groupId>
    <artifactId>binding-parent</artifactId>
    <version>14.0.18</version>
    <relativePath/>
  </parent>

  <groupId>org.sfcnfp</groupId>
  <artifactId>sfc-nfp-model</artifactId>
  <version>0.1.0</version>
  <packaging>bundle</packaging>
</project>
