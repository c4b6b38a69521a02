import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.TreeSet;

/** Prints what pgJDBC's polls return. */
final class WithJdbc {
  /** The driver names a statement on its fifth run, and then asks for binary results. */
  private static final int RUNS = 7;

  private WithJdbc() {}

  public static void main(String[] args) throws SQLException {
    try (Connection conn = DriverManager.getConnection(args[0])) {
      show(conn, "JDBC", "SELECT id FROM events WHERE id > ? ORDER BY id FETCH FIRST 9 ROWS ONLY");
      conn.setAutoCommit(false);
      conn.setTransactionIsolation(Connection.TRANSACTION_SERIALIZABLE);
      show(conn, "JDBC pieces", "SELECT id FROM events WHERE id > ? ORDER BY -id");
      show(conn, "JDBC top", "SELECT coalesce(max(id), ?) FROM events");
    }
  }

  private static void show(Connection conn, String name, String sql) throws SQLException {
    TreeSet<String> ids = new TreeSet<>();
    try (PreparedStatement statement = conn.prepareStatement(sql)) {
      statement.setFetchSize(2);
      statement.setLong(1, 0);
      for (int run = 0; run < RUNS; run++) {
        try (ResultSet rows = statement.executeQuery()) {
          while (rows.next()) {
            ids.add(rows.getString(1));
          }
        }
      }
    }
    System.out.println(name + " " + String.join(" ", ids));
  }
}
