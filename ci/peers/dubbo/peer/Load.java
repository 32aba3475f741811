package peer;

import java.io.IOException;
import java.util.concurrent.atomic.AtomicLong;

/** Calls the shops on the given ports from several threads, and reports when its input ends. */
public final class Load {
    private static final AtomicLong OK = new AtomicLong();
    private static final AtomicLong FAILED = new AtomicLong();
    private static volatile boolean running = true;

    public static void main(String[] arguments) throws IOException, InterruptedException {
        // Dubbo looks for a lost provider once a minute, unless both of these are lowered.
        Shop shop = Dubbo.shop(arguments[0], "heartbeat", "2000", "dubbo.application.least-reconnect-duration", "1000");
        Thread[] callers = new Thread[8];
        for (int i = 0; i < callers.length; i++) {
            callers[i] = new Thread(() -> keepCalling(shop));
            callers[i].start();
        }
        System.out.println("calling");
        System.in.readAllBytes();
        running = false;
        for (Thread caller : callers) {
            caller.join();
        }
        System.out.println("ok " + OK + " failed " + FAILED);
        Runtime.getRuntime().halt(0);
    }

    private static void keepCalling(Shop shop) {
        for (int turn = 0; running; turn++) {
            try {
                (shop.successor(turn) == turn + 1 ? OK : FAILED).incrementAndGet();
                Thread.sleep(2);
            } catch (RuntimeException | InterruptedException failure) {
                if (FAILED.incrementAndGet() == 1) {
                    failure.printStackTrace();
                }
            }
        }
    }
}
