package peer;

import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import ringwire.Echo;
import ringwire.Order;

/** Provides the echo service on the given port with the given dispatcher, until it is killed. */
public final class EchoProvider {
    public static void main(String[] arguments) throws InterruptedException {
        var protocol = Dubbo.protocol(Integer.parseInt(arguments[0]));
        // The stock pool of 200 threads, with no queue, would refuse part of 4,096 calls in flight.
        protocol.setQueues(8192);
        protocol.setDispatcher(arguments[1]);
        Dubbo.service(Echo.class, new Service(), protocol).export();
        System.out.println("listening");
        Thread.currentThread().join();
    }

    public static final class Service implements Echo {
        private final Executor workers =
            new ThreadPoolExecutor(4, 4, 0, TimeUnit.SECONDS, new ArrayBlockingQueue<>(1024));

        @Override
        public Order echo(Order order) {
            return order;
        }

        @Override
        public CompletableFuture<Order> later(Order order) {
            return new CompletableFuture<Order>().completeOnTimeout(order, 1, TimeUnit.MILLISECONDS);
        }

        @Override
        public CompletableFuture<Order> pooled(Order order) {
            return CompletableFuture.supplyAsync(() -> order, workers);
        }
    }
}
