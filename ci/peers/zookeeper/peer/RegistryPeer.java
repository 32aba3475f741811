package peer;

import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.apache.dubbo.config.ApplicationConfig;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.RegistryConfig;
import org.apache.dubbo.config.ServiceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;
import org.apache.dubbo.rpc.RpcException;
import org.apache.dubbo.rpc.model.FrameworkModel;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * A ZooKeeper server, and stock Dubbo providers and a consumer that use it. Reads one command a line
 * and prints one answer a line, until its input ends.
 */
public final class RegistryPeer {
    private static final int ZOOKEEPER_PORT = 2181;
    /** What Dubbo asks for. Shorter sessions are ringwire's. */
    private static final int DUBBO_SESSION_MS = 60_000;

    private final File data;
    private final Map<Integer, ServiceConfig<Who>> providers = new HashMap<>();
    private ZooKeeperServer zookeeper;
    private ServerCnxnFactory listener;
    private Who consumer;

    private RegistryPeer(File data) {
        this.data = data;
    }

    public static void main(String[] arguments) {
        PrintStream answers = System.out;
        System.setOut(System.err);
        RegistryPeer peer = new RegistryPeer(new File(arguments[0]));
        try (BufferedReader commands = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line; (line = commands.readLine()) != null; ) {
                answers.println(peer.run(line.split(" ")));
            }
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        Runtime.getRuntime().halt(0);
    }

    private String run(String[] words) throws Exception {
        switch (words[0]) {
            case "start" -> start();
            case "stop" -> listener.shutdown();
            case "expire" -> {
                return String.valueOf(expire());
            }
            case "export" -> export(Integer.parseInt(words[1]), words[2], words[3]);
            case "unexport" -> providers.remove(Integer.parseInt(words[1])).unexport();
            case "consume" -> consume(words[1]);
            case "call" -> {
                return call(Integer.parseInt(words[1]));
            }
            default -> throw new IllegalArgumentException(words[0]);
        }
        return "ok";
    }

    private void start() throws Exception {
        zookeeper = new ZooKeeperServer(data, data, 500);
        zookeeper.setMaxSessionTimeout(DUBBO_SESSION_MS);
        listener = ServerCnxnFactory.createFactory(new InetSocketAddress("127.0.0.1", ZOOKEEPER_PORT), 100);
        listener.startup(zookeeper);
    }

    /** Ends ringwire's sessions as their timeouts would, and counts them. */
    private int expire() {
        int count = 0;
        for (var session : Map.copyOf(zookeeper.getZKDatabase().getSessionWithTimeOuts()).entrySet()) {
            if (session.getValue() < DUBBO_SESSION_MS) {
                zookeeper.expire(session.getKey());
                count++;
            }
        }
        return count;
    }

    /** Exports a provider that answers with its port. `parameter` is `key=value`. */
    private void export(int port, String version, String parameter) {
        ProtocolConfig protocol = new ProtocolConfig("dubbo", port);
        protocol.setHost("peer.test");
        String[] pair = parameter.split("=");
        ServiceConfig<Who> service = new ServiceConfig<>();
        service.setInterface(Who.class);
        service.setRef(() -> "java-" + port);
        service.setGroup("blue");
        service.setVersion(version);
        service.setParameters(new HashMap<>(Map.of(pair[0], pair[1])));
        application("provider-" + port).protocol(protocol).service(service).start();
        providers.put(port, service);
    }

    private void consume(String version) {
        ReferenceConfig<Who> reference = new ReferenceConfig<>();
        reference.setInterface(Who.class);
        reference.setGroup("blue");
        reference.setVersion(version);
        reference.setScope("remote");
        reference.setLoadbalance("roundrobin");
        reference.setRetries(0);
        reference.setTimeout(30_000);
        application("consumer").reference(reference).start();
        consumer = reference.get();
    }

    /** The distinct answers to some calls, in order, with "failed" for any that failed. */
    private String call(int calls) {
        Set<String> answers = new TreeSet<>();
        for (int i = 0; i < calls; i++) {
            try {
                answers.add(consumer.who());
            } catch (RpcException error) {
                System.err.println(error);
                answers.add("failed");
            }
        }
        return String.join(" ", answers);
    }

    /** Each has a framework of its own, as if it were a process. */
    private static DubboBootstrap application(String name) {
        ApplicationConfig application = new ApplicationConfig(name);
        application.setQosEnable(false);
        RegistryConfig registry = new RegistryConfig("zookeeper://peer.test:" + ZOOKEEPER_PORT);
        // By default Dubbo holds a change back for up to five seconds.
        registry.setParameters(new HashMap<>(Map.of("delay-notification", "0")));
        return DubboBootstrap.newInstance(new FrameworkModel()).application(application).registry(registry);
    }
}
