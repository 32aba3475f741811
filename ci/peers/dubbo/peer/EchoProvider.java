package peer;

import ringwire.Echo;

/** Provides the echo service on the given port with the given dispatcher, until it is killed. */
public final class EchoProvider {
    public static void main(String[] arguments) throws InterruptedException {
        var protocol = Dubbo.protocol(Integer.parseInt(arguments[0]));
        // The stock pool of 200 threads, with no queue, would refuse part of 256 calls in flight.
        protocol.setQueues(1024);
        protocol.setDispatcher(arguments[1]);
        Dubbo.service(Echo.class, new Service(), protocol).export();
        System.out.println("listening");
        Thread.currentThread().join();
    }

    public static final class Service implements Echo {
        @Override
        public String echo(String text) {
            return text;
        }
    }
}
