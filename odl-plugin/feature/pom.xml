<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.opendaylight.odlparent</groupId>
    <artifactId>single-feature-parent</artifactId>
    <version>14.1.3</version>
    <relativePath/>
  </parent>

  <groupId>org.sfcnfp</groupId>
  <artifactId>odl-sfc-nfp</artifactId>
  <version>0.1.0</version>
  <packaging>feature</packaging>

  <dependencies>
    <dependency>
      <groupId>org.opendaylight.netconf</groupId>
      <artifactId>odl-restconf-nb</artifactId>
      <version>9.0.1</version>
      <type>xml</type>
      <classifier>features</classifier>
    </dependency>
    <dependency>
      <groupId>org.opendaylight.openflowplugin</groupId>
      <artifactId>odl-openflowplugin-southbound</artifactId>
      <version>0.20.1</version>
      <type>xml</type>
      <classifier>features</classifier>
    </dependency>
    <dependency>
      <groupId>org.sfcnfp</groupId>
      <artifactId>sfc-nfp-provider</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
