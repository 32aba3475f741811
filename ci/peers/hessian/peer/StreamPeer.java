package peer;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.Externalizable;
import java.io.IOException;
import java.io.ObjectInput;
import java.io.ObjectInputStream;
import java.io.ObjectOutput;
import java.io.ObjectOutputStream;
import java.io.Serializable;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.*;
import java.util.concurrent.*;

/** Reads and writes the JDK's object streams, with a marker before each object as in Dubbo. */
public final class StreamPeer extends Peer {
    interface EventType extends Serializable {}

    enum ConfigEventType implements EventType { findNode }

    abstract static class Event implements Serializable {
        private static final long serialVersionUID = 208038167977229245L;
        EventType type = ConfigEventType.findNode;
    }

    static final class FindNodeEvent extends Event {
        private static final long serialVersionUID = 476657754177940448L;
        Long nid = 3L;
        Byte heart = 1;
    }

    static final class Refusal extends RuntimeException {
        private static final long serialVersionUID = 4;
        int code;
    }

    record Handler(String label) implements InvocationHandler, Serializable {
        @Override
        public Object invoke(Object proxy, Method method, Object[] args) {
            return null;
        }
    }

    public static final class External implements Externalizable {
        private static final long serialVersionUID = 5;

        @Override
        public void writeExternal(ObjectOutput out) throws IOException {
            out.write(new byte[1030]);
            out.writeObject("after");
        }

        @Override
        public void readExternal(ObjectInput in) {
            throw new UnsupportedOperationException("only ever written");
        }
    }

    public static void main(String[] args) throws Exception {
        new StreamPeer().run(args);
    }

    @Override
    byte[] write(List<?> values) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
            for (Object value : values) {
                writeMarked(out, value);
            }
        }
        return bytes.toByteArray();
    }

    /** A marker of 2 is this test's own, and announces a string in the form of Dubbo's writeUTF. */
    @Override
    List<Object> read(byte[] body) throws IOException, ClassNotFoundException {
        ObjectInputStream in = new ObjectInputStream(new ByteArrayInputStream(body));
        List<Object> values = new ArrayList<>();
        for (int marker = in.read(); marker >= 0; marker = in.read()) {
            if (marker == 2) {
                int length = in.readInt();
                values.add(in.readUTF().substring(0, length));
            } else {
                values.add(marker == 0 ? null : in.readObject());
            }
        }
        return values;
    }

    @Override
    Typed.Support support() {
        return Typed.Support.STREAM;
    }

    @Override
    Map<String, byte[]> named() throws IOException {
        Map<String, Integer> pair = Map.of("k", 1);
        List<Integer> two = List.of(1, 2);
        Object proxy = Proxy.newProxyInstance(getClass().getClassLoader(), new Class<?>[] {Runnable.class}, new Handler("h"));

        Map<String, byte[]> bodies = new LinkedHashMap<>();
        bodies.put("user", write(List.of(Samples.user())));
        bodies.put("self-reference", write(List.of(Samples.selfReference())));
        bodies.put("exception", write(List.of(Samples.exception())));
        bodies.put("event", write(List.of(new FindNodeEvent())));
        bodies.put("boxed", write(List.of(true, (byte) -1, (short) 2, 'c', 3, 4L, 0.5f, 0.25)));
        bodies.put("wrapped", write(List.of(new UUID(1, -2), new java.sql.Timestamp(1500), new char[] {'h', 'i'}, String.class)));
        bodies.put("huge-decimal", write(List.of(new BigDecimal(BigInteger.ONE.shiftLeft(9000)))));
        bodies.put("lists-of-1-2", write(List.of(
            new ArrayList<>(two), new LinkedList<>(two), new ArrayDeque<>(two), new PriorityQueue<>(two),
            new Vector<>(two), new HashSet<>(two), new LinkedHashSet<>(two), new TreeSet<>(two),
            new CopyOnWriteArrayList<>(two), new CopyOnWriteArraySet<>(two), new ConcurrentLinkedQueue<>(two),
            new LinkedBlockingQueue<>(two), Arrays.asList(1, 2), two, new Integer[] {1, 2},
            Collections.unmodifiableList(new ArrayList<>(two)), Collections.synchronizedSet(new TreeSet<>(two)))));
        bodies.put("maps-of-k-1", write(List.of(
            new HashMap<>(pair), new LinkedHashMap<>(pair), new TreeMap<>(pair), new Hashtable<>(pair),
            new IdentityHashMap<>(pair), new ConcurrentHashMap<>(pair), pair, Collections.singletonMap("k", 1),
            Collections.unmodifiableMap(pair), Collections.synchronizedMap(pair))));
        bodies.put("small-collections", write(List.of(
            Collections.emptyList(), Collections.emptySet(), Collections.emptyMap(), Collections.singletonList(1),
            Collections.singleton(1), Set.of(1), EnumSet.of(Generator.Colour.RED),
            new EnumMap<>(Map.of(Generator.Colour.RED, 1)))));
        bodies.put("proxy", write(List.of(proxy)));
        bodies.put("external", write(List.of(new External())));
        bodies.put("annotated-and-reset", annotatedAndReset());
        bodies.put("request", request());
        return bodies;
    }

    private static byte[] annotatedAndReset() throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream out = new ObjectOutputStream(bytes) {
            @Override
            protected void annotateClass(Class<?> type) throws IOException {
                writeInt(7);
                writeObject("codebase");
            }
        }) {
            Object event = new FindNodeEvent();
            for (int i = 0; i < 2; i++) {
                writeMarked(out, event);
                writeMarked(out, event);
                out.reset();
            }
            writeMarked(out, null);
        }
        return bytes.toByteArray();
    }

    private static byte[] request() throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
            for (String text : List.of("2.0.2", "\0\ud83d\ude00".repeat(130))) {
                out.writeInt(text.length());
                out.writeUTF(text);
            }
            out.writeInt(-1);
            out.writeByte(4);
            writeMarked(out, new HashMap<>(Map.of("path", "endpoint")));
        }
        return bytes.toByteArray();
    }

    private static void writeMarked(ObjectOutputStream out, Object value) throws IOException {
        out.writeByte(value == null ? 0 : 1);
        if (value != null) {
            out.writeObject(value);
        }
    }
}
