<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that ci/interop/hessian.sh and object-stream.sh compare with. Both releases of
     hessian-lite hold the same packages, so each gets a class path of its own. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringwire</groupId>
  <artifactId>hessian-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
        <configuration>
          <artifactItems>
            <artifactItem>
              <groupId>com.alibaba</groupId>
              <artifactId>hessian-lite</artifactId>
              <version>3.2.13</version>
              <destFileName>hessian-lite-3.2.jar</destFileName>
            </artifactItem>
            <artifactItem>
              <groupId>org.apache.dubbo</groupId>
              <artifactId>hessian-lite</artifactId>
              <!-- 4.0.4 cannot read back the float fields that it writes itself. -->
              <version>4.0.5</version>
              <destFileName>hessian-lite-4.0.jar</destFileName>
            </artifactItem>
            <artifactItem>
              <groupId>com.google.guava</groupId>
              <artifactId>guava</artifactId>
              <version>33.4.0-jre</version>
              <destFileName>guava.jar</destFileName>
            </artifactItem>
          </artifactItems>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
