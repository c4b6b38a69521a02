import java.io.IOException;
import java.io.StringReader;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.postgresql.PGConnection;

/** The driver scenario, for pgJDBC. */
final class WithJdbc {
  private static final String INSERT = "INSERT INTO events (item) VALUES (?)";
  private static final String QUERY_CANCELED = "57014";

  private final String url;
  private final Connection conn;

  private WithJdbc(String url) throws SQLException {
    this.url = url;
    this.conn = DriverManager.getConnection(url);
  }

  public static void main(String[] args) throws Exception {
    WithJdbc scenario = new WithJdbc(args[0]);
    scenario.conn.setAutoCommit(false);
    scenario.write();
    scenario.rollBack();
    scenario.cancel();
    scenario.await();
  }

  private void write() throws SQLException, IOException {
    insert("insert");
    pauseAndCommit("insert");

    try (PreparedStatement add = conn.prepareStatement(INSERT, Statement.RETURN_GENERATED_KEYS)) {
      add.setString(1, "returning");
      add.executeUpdate();
      ResultSet keys = add.getGeneratedKeys();
      keys.next();
      run("SELECT expect_returned(" + keys.getLong("id") + ")");
    }
    pauseAndCommit("returning");

    try (PreparedStatement add = conn.prepareStatement(INSERT)) {
      for (int i = 0; i < 3; i++) {
        add.setString(1, "batch");
        add.addBatch();
      }
      add.executeBatch();
    }
    pauseAndCommit("batch");

    conn.unwrap(PGConnection.class)
        .getCopyAPI()
        .copyIn("COPY events (item) FROM STDIN", new StringReader("copy\n".repeat(3)));
    pauseAndCommit("copy");
  }

  private void rollBack() throws SQLException {
    insert("rolled back");
    conn.rollback();

    Savepoint attempt = conn.setSavepoint();
    insert("undone");
    conn.rollback(attempt);
    insert("kept");
    conn.commit();
  }

  private void cancel() throws SQLException, InterruptedException {
    Statement statement = conn.createStatement();
    FutureTask<Boolean> nap = new FutureTask<>(() -> statement.execute("SELECT nap()"));
    new Thread(nap).start();
    try (Connection other = DriverManager.getConnection(url)) {
      other.createStatement().execute("SELECT await_nap()");
    }
    statement.cancel();
    try {
      nap.get();
      throw new AssertionError("the query was not cancelled");
    } catch (ExecutionException failed) {
      if (!QUERY_CANCELED.equals(((SQLException) failed.getCause()).getSQLState())) {
        throw new AssertionError(failed);
      }
    }
    conn.rollback();
  }

  private void await() throws SQLException {
    run("SET gapless.wait = 'all'");
    insert("waited");
    conn.commit();
    conn.setAutoCommit(true);
    run("SELECT expect_applied(1)");
    insert("waited");
    run("SELECT expect_applied(2)");
  }

  private void insert(String item) throws SQLException {
    try (PreparedStatement add = conn.prepareStatement(INSERT)) {
      add.setString(1, item);
      add.executeUpdate();
      if (add.getWarnings() != null) {
        throw add.getWarnings();
      }
    }
  }

  private void pauseAndCommit(String step) throws SQLException {
    run("SELECT pause('" + step + "')");
    conn.commit();
  }

  private void run(String sql) throws SQLException {
    try (Statement statement = conn.createStatement()) {
      statement.execute(sql);
    }
  }
}
