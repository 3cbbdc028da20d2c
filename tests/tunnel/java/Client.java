import com.aliyun.odps.*;
import com.aliyun.odps.account.AliyunAccount;
import com.aliyun.odps.data.*;
import com.aliyun.odps.data.Record;
import com.aliyun.odps.task.SQLTask;
import com.aliyun.odps.tunnel.*;
import com.aliyun.odps.tunnel.io.*;
import com.aliyun.odps.tunnel.streams.UpsertStream;
import com.aliyun.odps.type.*;
import java.math.BigDecimal;
import java.time.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.arrow.vector.VectorSchemaRoot;

/** Drives the service with the vendor's SDK as a user's program would. Arguments: endpoint, access id, access key. */
public class Client {
  static final int BLOCKS = 8, ROWS = 50;
  static final PartitionSpec FIRST = new PartitionSpec("ds='1'"), COPY = new PartitionSpec("ds='2'");
  static final Map<String, Object> VALUES = new LinkedHashMap<>();
  static Odps odps;
  static TableTunnel tunnel;

  static {
    Instant moment = Instant.parse("2027-01-13T14:30:00.123456Z");
    String point = "struct<a:int,b:string>";
    VALUES.put("boolean", true);
    VALUES.put("tinyint", Byte.MIN_VALUE);
    VALUES.put("smallint", Short.MAX_VALUE);
    VALUES.put("int", Integer.MIN_VALUE);
    VALUES.put("float", 0.1f);
    VALUES.put("double", Double.MIN_VALUE);
    VALUES.put("decimal(38,18)", new BigDecimal("-12345678901234567890.123456789012345678"));
    VALUES.put("decimal(20,0)", new BigDecimal("18446744073709551615"));
    VALUES.put("string", "数据,\n🦀");
    VALUES.put("varchar(5)", new Varchar("é"));
    VALUES.put("char(2)", new Char("ab"));
    VALUES.put("binary", new Binary(new byte[] {0, -1}));
    VALUES.put("json", new SimpleJsonValue("{\"a\":[1]}"));
    VALUES.put("date", LocalDate.of(1899, 12, 31));
    VALUES.put("datetime", moment.minusNanos(456_000).atZone(ZoneId.systemDefault()));
    VALUES.put("timestamp", moment);
    VALUES.put("timestamp_ntz", LocalDateTime.of(1969, 12, 31, 23, 59, 59, 999_999_000));
    VALUES.put("array<bigint>", Arrays.asList(1L, null));
    VALUES.put("map<string,double>", Map.of("k", 0.5));
    VALUES.put(point, new SimpleStruct((StructTypeInfo) TypeInfoParser.getTypeInfoFromTypeString(point), Arrays.asList(1, null)));
  }

  public static void main(String[] arguments) throws Exception {
    odps = new Odps(new AliyunAccount(arguments[1], arguments[2]));
    odps.setEndpoint(arguments[0]);
    odps.setDefaultProject("shop");
    tunnel = new TableTunnel(odps);
    try {
      createTable();
      uploadFromManyThreads();
      downloadRanges(FIRST);
      copyAsArrow();
      downloadRanges(COPY);
      readSqlResults();
      streamAndUpsert();
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static void expect(Object found, Object wanted) {
    if (!Objects.equals(found, wanted)) throw new AssertionError(found + " is not " + wanted);
  }

  static void createTable() throws Exception {
    TableSchema schema = new TableSchema();
    schema.addColumn(new Column("id", TypeInfoFactory.BIGINT));
    for (String type : VALUES.keySet()) {
      schema.addColumn(new Column("c" + schema.getColumns().size(), TypeInfoParser.getTypeInfoFromTypeString(type)));
    }
    schema.addPartitionColumn(new Column("ds", TypeInfoFactory.STRING));
    expect(odps.tables().exists("t"), false);
    odps.tables().create("t", schema);
    Table table = odps.tables().get("t");
    table.createPartition(FIRST);
    table.createPartition(COPY, true);
    expect(table.getSchema().getColumn("c15").getTypeInfo(), TypeInfoFactory.DATETIME);
    expect(table.getPartitions().size(), 2);
    expect(table.getPartitionSpecs().toString(), List.of(FIRST, COPY).toString());
    expect(table.hasPartition(new PartitionSpec("ds='3'")), false);
    expect(odps.tables().iterator().next().getName(), "t");
  }

  /** Even ids have every value, and odd ones none. */
  static Record fill(Record record, long id) {
    record.set(0, id);
    int column = 1;
    for (Object value : VALUES.values()) record.set(column++, id % 2 == 0 ? value : null);
    return record;
  }

  static void expectRows(RecordReader reader, long start, long count) throws Exception {
    for (long id = start; id < start + count; id++) {
      Record record = reader.read();
      expect(record.get(0), id);
      int column = 1;
      for (Object value : VALUES.values()) expect(text(record.get(column++)), text(id % 2 == 0 ? value : null));
    }
    expect(reader.read(), null);
    reader.close();
  }

  static String text(Object value) {
    if (value instanceof byte[] bytes) return new String(bytes, java.nio.charset.StandardCharsets.UTF_8);
    if (value instanceof Map<?, ?> map) return map.entrySet().stream().map(e -> text(e.getKey()) + "=" + e.getValue()).toList().toString();
    return String.valueOf(value);
  }

  static void uploadFromManyThreads() throws Exception {
    TableTunnel.UploadSession session = tunnel.createUploadSession("shop", "t", FIRST);
    CompressOption.CompressAlgorithm[] codecs = {
      CompressOption.CompressAlgorithm.ODPS_RAW, CompressOption.CompressAlgorithm.ODPS_ZLIB,
      CompressOption.CompressAlgorithm.ODPS_SNAPPY, CompressOption.CompressAlgorithm.ODPS_LZ4_FRAME,
    };
    List<Callable<Long>> blocks = new ArrayList<>();
    for (int number = 0; number < BLOCKS; number++) {
      int block = number;
      blocks.add(() -> {
        TableTunnel.UploadSession own = tunnel.getUploadSession("shop", "t", FIRST, session.getId());
        try (RecordWriter writer = own.openRecordWriter(block, new CompressOption(codecs[block % codecs.length], 1, 0))) {
          for (long id = block * ROWS; id < (block + 1) * ROWS; id++) writer.write(fill(own.newRecord(), id));
        }
        return (long) block;
      });
    }
    List<Long> written = new ArrayList<>();
    for (Future<Long> block : Executors.newFixedThreadPool(BLOCKS).invokeAll(blocks)) written.add(block.get());
    session.commit(written.toArray(new Long[0]));
    expect(session.getStatus(), TableTunnel.UploadStatus.CLOSED);
  }

  static void downloadRanges(PartitionSpec partition) throws Exception {
    TableTunnel.DownloadSession session = tunnel.createDownloadSession("shop", "t", partition);
    expect(session.getRecordCount(), (long) BLOCKS * ROWS);
    expectRows(session.openRecordReader(0, BLOCKS * ROWS), 0, BLOCKS * ROWS);
    expectRows(session.openRecordReader(ROWS - 1, ROWS + 2, true), ROWS - 1, ROWS + 2);
    List<Column> columns = List.of(session.getSchema().getColumn("c4"), session.getSchema().getColumn("id"));
    expect(Arrays.asList(session.openRecordReader(6, 1, false, columns).read().toArray()), List.of(Integer.MIN_VALUE, 6L));
    VectorSchemaRoot batch = session.openArrowRecordReader(6, 1, columns).read();
    expect(List.of(batch.getVector("c4").getObject(0), batch.getVector("id").getObject(0)), List.of(Integer.MIN_VALUE, 6L));
  }

  static void copyAsArrow() throws Exception {
    ArrowRecordReader reader = tunnel.createDownloadSession("shop", "t", FIRST).openArrowRecordReader(0, BLOCKS * ROWS);
    TableTunnel.UploadSession session = tunnel.createUploadSession("shop", "t", COPY, true);
    try (ArrowRecordWriter writer = session.openArrowRecordWriter(0)) {
      for (VectorSchemaRoot batch; (batch = reader.read()) != null; batch.close()) writer.write(batch);
    }
    session.commit(new Long[] {0L});
  }

  static Instance run(String sql) throws Exception {
    Instance instance = SQLTask.run(odps, sql);
    instance.waitForSuccess(20);
    return instance;
  }

  static void readSqlResults() throws Exception {
    Instance all = run("select * from t where ds = '2' and id < 4 order by id;");
    InstanceTunnel.DownloadSession result = new InstanceTunnel(odps).createDownloadSession("shop", all.getId());
    expectRows(result.openRecordReader(0, result.getRecordCount()), 0, 4);
    Instance count = run("select count(*) as n from t where ds = '1';");
    expect(SQLTask.getResult(count).get(0).get("n"), String.valueOf(BLOCKS * ROWS));
    try {
      run("select * from missing;");
      throw new AssertionError("a missing table was read");
    } catch (OdpsException refusal) {
      expect(refusal.getMessage().contains("shop.missing"), true);
    }
  }

  static void streamAndUpsert() throws Exception {
    run("create table k (id bigint not null, name string, primary key (id)) tblproperties ('transactional'='true');");
    TableTunnel.StreamUploadSession stream = tunnel.buildStreamUploadSession("shop", "k").build();
    TableTunnel.StreamRecordPack pack = stream.newRecordPack();
    for (long id = 1; id <= 3; id++) pack.append(named(stream.newRecord(), id, "streamed"));
    pack.flush();
    try (TableTunnel.UpsertSession session = tunnel.buildUpsertSession("shop", "k").build()) {
      try (UpsertStream changes = session.buildUpsertStream().build()) {
        changes.upsert(named(session.newRecord(), 2, "changed"));
        changes.delete(named(session.newRecord(), 3, null));
      }
      session.commit(false);
    }
  }

  static Record named(Record record, long id, String name) {
    record.setBigint(0, id);
    record.setString(1, name);
    return record;
  }
}
