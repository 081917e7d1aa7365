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

  <build>
    <plugins>
      <plugin>
        <groupId>org.apache.felix</groupId>
        <artifactId>maven-bundle-plugin</artifactId>
        <!-- The parent's does not know Java 25, and makes a bundle that no JVM can start. -->
        <version>6.2.0</version>
      </plugin>
    </plugins>
  </build>
</project>
