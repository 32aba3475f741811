package ringwire;

import java.util.concurrent.CompletableFuture;

/** The service of {@code ringwire serve}, for measuring Java's provider with the same load. */
public interface Echo {
    Order echo(Order order);

    /** Returns after a millisecond. */
    CompletableFuture<Order> later(Order order);

    /** Returns from a pool of four threads. */
    CompletableFuture<Order> pooled(Order order);
}
