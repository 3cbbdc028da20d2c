import java.io.*;
import java.net.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.Driver;
import org.apache.hadoop.hive.ql.metadata.Hive;
import org.apache.hadoop.hive.ql.processors.CommandProcessorResponse;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Runs one statement a line on Hive's own engine. Answers with "row" lines, then "done" or "error". */
public class HiveOracle {
    public static void main(String[] settings) throws Exception {
        PrintStream out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, "UTF-8");
        System.setOut(System.err);
        // Hive 2 expects the class loader of Java 8.
        Thread thread = Thread.currentThread();
        thread.setContextClassLoader(new URLClassLoader(new URL[0], thread.getContextClassLoader()));
        HiveConf conf = new HiveConf();
        for (String setting : settings) {
            String[] pair = setting.split("=", 2);
            conf.set(pair[0], pair[1]);
        }
        SessionState.start(conf);
        Hive.get(conf);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String sql; (sql = in.readLine()) != null; ) {
            Driver driver = new Driver(new HiveConf(conf));
            try {
                CommandProcessorResponse response = driver.run(sql);
                if (response.getResponseCode() != 0) throw new IOException(response.getErrorMessage());
                for (List<String> rows = new ArrayList<>(); driver.getResults(rows); rows.clear()) {
                    for (String row : rows) out.println("row " + row);
                }
                out.println("done");
            } catch (Throwable error) {
                error.printStackTrace();
                out.println("error " + error.toString().replace('\n', ' '));
            }
            driver.close();
        }
        System.exit(0);
    }
}
