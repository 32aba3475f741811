package peer;

import com.alibaba.otter.shared.common.model.config.node.Node;
import com.alibaba.otter.shared.common.model.config.node.NodeParameter;
import com.alibaba.otter.shared.common.model.config.node.NodeStatus;
import com.alibaba.otter.shared.communication.core.CommunicationRegistry;
import com.alibaba.otter.shared.communication.core.exception.CommunicationException;
import com.alibaba.otter.shared.communication.core.impl.DefaultCommunicationClientImpl;
import com.alibaba.otter.shared.communication.core.impl.dubbo.DubboCommunicationConnectionFactory;
import com.alibaba.otter.shared.communication.core.impl.dubbo.DubboCommunicationEndpoint;
import com.alibaba.otter.shared.communication.core.model.Event;
import com.alibaba.otter.shared.communication.core.model.heart.HeartEvent;
import com.alibaba.otter.shared.communication.model.arbitrate.ArbitrateEventType;
import com.alibaba.otter.shared.communication.model.arbitrate.NodeAlarmEvent;
import com.alibaba.otter.shared.communication.model.canal.CanalEventType;
import com.alibaba.otter.shared.communication.model.canal.FindCanalEvent;
import com.alibaba.otter.shared.communication.model.config.ConfigEventType;
import com.alibaba.otter.shared.communication.model.config.FindNodeEvent;
import com.alibaba.otter.shared.communication.model.config.FindTaskEvent;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.Arrays;
import java.util.Date;
import java.util.List;

/**
 * Otter's endpoint and Otter's client in one process: Otter PORT RUST_ADDRESS.
 *
 * <p>It prints "serving", calls the Rust endpoint before and after 20 s of idleness, prints "passed",
 * and serves until its input closes. tests/otter/peer.rs does the same the other way round.
 */
public final class Otter {
    private final DefaultCommunicationClientImpl client = new DefaultCommunicationClientImpl();
    private final String address;

    public static void main(String[] arguments) {
        try {
            serve(Integer.parseInt(arguments[0]));
            System.out.println("serving");
            Otter caller = new Otter(arguments[1]);
            caller.callEverything();
            Thread.sleep(20_000);
            caller.callEverything();
            System.out.println("passed");
            System.in.read();
            Runtime.getRuntime().halt(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void serve(int port) {
        Handlers handlers = new Handlers();
        CommunicationRegistry.regist(ConfigEventType.findNode, handlers);
        CommunicationRegistry.regist(ArbitrateEventType.nodeAlarm, handlers);
        // It has no method for this one.
        CommunicationRegistry.regist(CanalEventType.findCanal, handlers);
        new DubboCommunicationEndpoint(port).initial();
    }

    private Otter(String address) {
        this.address = address;
        client.setFactory(new DubboCommunicationConnectionFactory());
        client.setRetry(1);
        client.setRetryDelay(0);
        client.initial();
    }

    private void callEverything() {
        HeartEvent heart = (HeartEvent) call(new HeartEvent());
        expect("HEARTBEAT 1", heart.getType() + " " + heart.getHeart());

        expect(fields(node(7)), fields((Node) call(findNode(7))));
        expect("null", String.valueOf(call(findNode(0))));

        NodeAlarmEvent alarm = new NodeAlarmEvent();
        alarm.setNid(7L);
        alarm.setTitle("延迟");
        expect("null", String.valueOf(call(alarm)));

        expect("eventType_no_action:findTask", refusal(new FindTaskEvent()).getMessage());
        String mismatch = refusal(new FindCanalEvent()).getMessage();
        expect("no_method_error for[findCanal]", mismatch.split(":")[0]);

        Throwable failed = refusal(findNode(-1));
        expect("method_invoke_error:findNode", failed.getMessage());
        expect("java.lang.RuntimeException: no node -1", failed.getCause().toString());
        StringWriter trace = new StringWriter();
        failed.printStackTrace(new PrintWriter(trace));
        expect(true, trace.toString().contains("no node -1"));
    }

    private Object call(Event event) {
        return client.call(address, event);
    }

    /** What the endpoint threw, which Otter's client wraps. */
    private Throwable refusal(Event event) {
        try {
            throw new AssertionError(event.getType() + " returned " + call(event));
        } catch (CommunicationException wrapper) {
            if (wrapper.getCause() instanceof CommunicationException thrown) {
                return thrown;
            }
            throw wrapper;
        }
    }

    private static FindNodeEvent findNode(long id) {
        FindNodeEvent event = new FindNodeEvent();
        event.setNid(id);
        return event;
    }

    private static Node node(long id) {
        NodeParameter parameters = new NodeParameter();
        parameters.setMbeanPort(2090);
        parameters.setUseExternalIp(true);
        Node node = new Node();
        node.setId(id);
        node.setName("节点 " + id);
        node.setStatus(NodeStatus.START);
        node.setParameters(parameters);
        node.setGmtCreate(new Date(1_700_000_000_000L));
        return node;
    }

    private static List<Object> fields(Node node) {
        NodeParameter parameters = node.getParameters();
        return Arrays.asList(node.getId(), node.getName(), node.getStatus(), node.getGmtCreate(),
                parameters.getMbeanPort(), parameters.getUseExternalIp());
    }

    private static void expect(Object expected, Object found) {
        if (!expected.equals(found)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }

    /** Otter finds these methods by name. */
    public static final class Handlers {
        public Node onFindNode(FindNodeEvent event) {
            long id = event.getNid();
            if (id < 0) {
                throw new IllegalArgumentException("no node " + id);
            }
            return id == 0 ? null : node(id);
        }

        public void onNodeAlarm(NodeAlarmEvent event) {
            expect("7 延迟", event.getNid() + " " + event.getTitle());
        }
    }
}
