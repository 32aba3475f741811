package peer;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * Java's half of ci/bench/client-cpu.sh. For each number of seconds on standard input, it calls
 * the server at the given address for that long and prints how many calls it made.
 */
public final class Load {
    private static final int IN_FLIGHT = 256;
    private static final int ECHO = 9000;
    private static final byte[] BODY = new byte[128];

    private final NettyRemotingClient client;
    private final String address;
    private final LongAdder calls = new LongAdder();
    private final CountDownLatch callers = new CountDownLatch(IN_FLIGHT);
    private volatile boolean over;

    private Load(NettyRemotingClient client, String address) {
        this.client = client;
        this.address = address;
    }

    public static void main(String[] args) throws Exception {
        PrintStream counts = System.out;
        System.setOut(System.err);
        NettyRemotingClient client = new NettyRemotingClient(new NettyClientConfig());
        client.start();
        BufferedReader rounds = new BufferedReader(new InputStreamReader(System.in));
        for (String seconds; (seconds = rounds.readLine()) != null; ) {
            counts.println(new Load(client, args[0]).run(Long.parseLong(seconds)));
        }
        System.exit(0);
    }

    private long run(long seconds) throws InterruptedException {
        for (int i = 0; i < IN_FLIGHT; i++) {
            call();
        }
        Thread.sleep(seconds * 1000);
        over = true;
        callers.await();
        return calls.sum();
    }

    /** Each callback makes the next call, so no thread of ours has to be woken for it. */
    private void call() {
        RemotingCommand request = RemotingCommand.createRequestCommand(ECHO, null);
        request.setBody(BODY);
        try {
            client.invokeAsync(address, request, End.PATIENCE_MILLIS, future -> {
                RemotingCommand reply = future.getResponseCommand();
                if (reply == null || reply.getCode() != 0 || reply.getBody().length != BODY.length) {
                    fail(new IllegalStateException("not an echo: " + reply, future.getCause()));
                }
                calls.increment();
                if (over) {
                    callers.countDown();
                } else {
                    call();
                }
            });
        } catch (Exception failure) {
            fail(failure);
        }
    }

    private static void fail(Exception failure) {
        failure.printStackTrace();
        System.exit(1);
    }
}
