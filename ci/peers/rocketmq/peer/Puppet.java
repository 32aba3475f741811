package peer;

import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * Runs RocketMQ's own clients and servers as standard input orders, and reports on standard output
 * what they saw. The tests in tests/rocketmq_peers give the orders and do all the judging.
 */
public final class Puppet {
    private final Map<String, End> ends = new HashMap<>();
    private int started;

    public static void main(String[] args) throws IOException {
        OutputStream reports = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out));
        System.setOut(System.err);
        // Producers, consumers and brokers all do this. The bare transport would announce 0.
        System.setProperty(RemotingCommand.REMOTING_VERSION_KEY, "" + MQVersion.CURRENT_VERSION);

        Puppet puppet = new Puppet();
        for (Message order; (order = Message.read(System.in)) != null; ) {
            Message report;
            try {
                report = puppet.obey(order);
            } catch (Exception failure) {
                failure.printStackTrace();
                report = Message.of(failure);
            }
            report.write(reports);
        }
        System.exit(0);
    }

    private Message obey(Message order) throws Exception {
        End end = ends.get(order.get("end"));
        return switch (order.get("do")) {
            case "describe" -> Message.empty()
                .with("version", MQVersion.CURRENT_VERSION)
                .with("release", MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION));
            case "decode" -> Message.of(
                RemotingCommand.decode(ByteBuffer.wrap(order.body()).position(4).slice()));
            case "client" -> keep(new ClientEnd(order));
            case "server" -> {
                ServerEnd server = new ServerEnd(order);
                yield keep(server).with("port", server.port());
            }
            case "sync" -> Message.of(end.sync(order.request()));
            case "async" -> end.begin(order.request());
            case "oneway" -> {
                end.oneway(order.request());
                yield Message.empty();
            }
            case "outcome" -> end.nextOutcome();
            case "received" -> end.nextRequest();
            case "stop" -> {
                // A graceful stop takes its time, during which the tests go on calling.
                new Thread(ends.remove(order.get("end"))::stop).start();
                yield Message.empty();
            }
            default -> throw new IllegalArgumentException(order.get("do"));
        };
    }

    private Message keep(End end) {
        String id = "" + started++;
        ends.put(id, end);
        return Message.empty().with("end", id);
    }
}
