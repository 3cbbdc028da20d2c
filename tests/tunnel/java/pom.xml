<!-- Only names the vendor's SDK, so that Maven fetches it; test_java.py runs Client.java against it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>karez</groupId>
  <artifactId>tunnel-client-test</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>com.aliyun.odps</groupId>
      <artifactId>odps-sdk-core</artifactId>
      <version>0.57.1-public</version>
    </dependency>
  </dependencies>
</project>
