<?xml version="1.0" encoding="UTF-8"?>
<!-- The Dubbo releases that ci/interop/dubbo.sh runs, one to a profile and so to a class path. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringwire</groupId>
  <artifactId>dubbo-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- The Javassist that the 2.x lines name cannot read a current JDK's classes. -->
    <dependency>
      <groupId>org.javassist</groupId>
      <artifactId>javassist</artifactId>
      <version>3.30.2-GA</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>3.3</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.dubbo</groupId>
          <artifactId>dubbo</artifactId>
          <version>3.3.7</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>3.2</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.dubbo</groupId>
          <artifactId>dubbo</artifactId>
          <version>3.2.16</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>2.7</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.dubbo</groupId>
          <artifactId>dubbo</artifactId>
          <version>2.7.23</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>2.6</id>
      <dependencies>
        <dependency>
          <groupId>com.alibaba</groupId>
          <artifactId>dubbo</artifactId>
          <version>2.6.12</version>
        </dependency>
        <!-- Its default transport, which its POM leaves out. -->
        <dependency>
          <groupId>io.netty</groupId>
          <artifactId>netty-all</artifactId>
          <version>4.1.25.Final</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
