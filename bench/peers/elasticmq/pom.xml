<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of ElasticMQ, the in-memory SQS server that the benchmarks compare fabriq with. Builds nothing. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>fabriq</groupId>
  <artifactId>peer-elasticmq</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.elasticmq</groupId>
      <artifactId>elasticmq-server_2.13</artifactId>
      <version>1.7.1</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${project.basedir}/../../../target/peers/elasticmq-build</directory>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
