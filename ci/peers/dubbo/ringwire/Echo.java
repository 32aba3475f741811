package ringwire;

/** The service of {@code ringwire serve}, for measuring Java's provider with the same load. */
public interface Echo {
    String echo(String text);
}
