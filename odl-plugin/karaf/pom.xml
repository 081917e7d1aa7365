<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.opendaylight.odlparent</groupId>
    <artifactId>karaf4-parent</artifactId>
    <version>14.1.3</version>
    <relativePath/>
  </parent>

  <groupId>org.sfcnfp</groupId>
  <artifactId>sfc-nfp-karaf</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <properties>
    <karaf.localFeature>odl-sfc-nfp</karaf.localFeature>
    <karaf.archiveTarGz>false</karaf.archiveTarGz>
    <karaf.archiveZip>false</karaf.archiveZip>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.karaf.features</groupId>
      <artifactId>framework</artifactId>
      <type>kar</type>
    </dependency>
    <dependency>
      <groupId>org.sfcnfp</groupId>
      <artifactId>odl-sfc-nfp</artifactId>
      <version>${project.version}</version>
      <type>xml</type>
      <classifier>features</classifier>
      <scope>runtime</scope>
    </dependency>
    <!-- Not started: `bench odl` compares with it. -->
    <dependency>
      <groupId>org.opendaylight.openflowplugin</groupId>
      <artifactId>odl-openflowplugin-app-forwardingrules-manager</artifactId>
      <version>0.20.1</version>
      <type>xml</type>
      <classifier>features</classifier>
      <scope>runtime</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <groupId>org.apache.karaf.tooling</groupId>
        <artifactId>karaf-maven-plugin</artifactId>
        <configuration>
          <config>
            <!-- Karaf 4.4.8 names no execution environment after Java 21. -->
            <eecap-25>${eecap-21}, osgi.ee; osgi.ee="JavaSE"; version:List&lt;Version&gt;="25.0"</eecap-25>
          </config>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <executions>
          <execution>
            <id>overlay</id>
            <phase>package</phase>
            <goals>
              <goal>copy-resources</goal>
            </goals>
            <configuration>
              <outputDirectory>${project.build.directory}/assembly/etc</outputDirectory>
              <overwrite>true</overwrite>
              <resources>
                <resource>
                  <directory>etc</directory>
                </resource>
              </resources>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
