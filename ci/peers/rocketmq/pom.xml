<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of each RocketMQ line that ringwire is tested against. Pick one with -P. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringwire</groupId>
  <artifactId>rocketmq-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- Makes the certificate of RocketMQ's TLS test mode, as it does for a broker. -->
    <dependency>
      <groupId>org.bouncycastle</groupId>
      <artifactId>bcpkix-jdk15on</artifactId>
      <version>1.69</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>4.9</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-remoting</artifactId>
          <version>4.9.8</version>
        </dependency>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-acl</artifactId>
          <version>4.9.8</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>5.x</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-remoting</artifactId>
          <version>5.5.1</version>
        </dependency>
        <!-- The rest supply only the ACL signer and verifier, which run on the remoting above. -->
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-client</artifactId>
          <version>5.3.3</version>
          <exclusions>
            <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
          </exclusions>
        </dependency>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-auth</artifactId>
          <version>5.3.3</version>
          <exclusions>
            <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
          </exclusions>
        </dependency>
        <dependency>
          <groupId>com.google.protobuf</groupId>
          <artifactId>protobuf-java</artifactId>
          <version>3.20.1</version>
        </dependency>
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-api</artifactId>
          <version>1.7.36</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
