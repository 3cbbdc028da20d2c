<!-- Apache Sqoop 1.4.7 and what it needs to run in Hadoop's local mode. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>karez</groupId>
  <artifactId>sqoop-peer</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.sqoop</groupId><artifactId>sqoop</artifactId><version>1.4.7</version><classifier>hadoop260</classifier></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client</artifactId><version>2.10.2</version></dependency>
    <dependency><groupId>org.apache.avro</groupId><artifactId>avro</artifactId><version>1.8.1</version></dependency>
    <dependency><groupId>org.apache.avro</groupId><artifactId>avro-mapred</artifactId><version>1.8.1</version><classifier>hadoop2</classifier></dependency>
    <dependency><groupId>org.json</groupId><artifactId>json</artifactId><version>20090211</version></dependency>
    <dependency><groupId>com.mysql</groupId><artifactId>mysql-connector-j</artifactId><version>8.4.0</version></dependency>
  </dependencies>
</project>
