package peer;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import org.apache.dubbo.config.MethodConfig;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.rpc.RpcContext;
import org.apache.dubbo.rpc.RpcException;
import org.apache.dubbo.rpc.service.EchoService;
import org.apache.dubbo.rpc.service.GenericException;
import org.apache.dubbo.rpc.service.GenericService;

/**
 * Checks the Rust providers on the given ports: the main one, one that sends heartbeats, and
 * one that drains when it is asked to hold a call.
 */
public final class Consumer {
    public static void main(String[] ports) {
        try {
            check(ports[0], ports[1], ports[2]);
            System.out.println("passed");
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private static void check(String main, String watchful, String leaving) throws Exception {
        Shop idle = Dubbo.shop(watchful, "heartbeat", "1000");
        int connection = idle.port();
        // With a minute between its own heartbeats, this one gets ours.
        Shop silent = Dubbo.shop(watchful, "connections", "1");
        int silentConnection = silent.port();
        long idleUntil = System.currentTimeMillis() + 6000;

        Shop shop = Dubbo.shop(main);
        values(shop);
        Shop cluster = Dubbo.shop(main + "," + watchful, "retries", "2");
        attachments(cluster);
        exceptions(cluster, shop);
        generic(main);
        oneWay(main, shop);
        routing(main, shop);
        exhaustion(shop);
        oversize(shop);
        readOnly(Dubbo.shop(leaving), Dubbo.shop(leaving + "," + main), shop);
        if (!Dubbo.IS_3) {
            Shop streams = Dubbo.shop(main, "serialization", "java", "connections", "1");
            values(streams);
            exceptions(streams, shop);
        }

        Thread.sleep(Math.max(0, idleUntil - System.currentTimeMillis()));
        same(connection, idle.port());
        same(silentConnection, silent.port());
    }

    private static void values(Shop shop) {
        same(
                "true -7 300 -70000 1099511627776 1.5 0.009 订",
                shop.describe(true, (byte) -7, (short) 300, -70_000, 1L << 40, 1.5f, 0.009, '订'));
        String text = "a".repeat(32_767) + "😀订单";
        same(text + text, shop.join(text, text));
        same(4_294_967_293L, shop.sum(new int[] {Integer.MAX_VALUE, Integer.MAX_VALUE, -1}));
        byte[] bytes = new byte[70_000];
        bytes[0] = -1;
        same(-1, (int) shop.reverse(bytes)[69_999]);

        Shop.Item tea = item("tea");
        tea.spare = item("cup");
        same(
                "tea 7 2.50 1700000000123 LARGE [hot, 绿] (cup 7 1.25 1700000000123 LARGE [hot, 绿] (null))",
                shop.markUp(tea).toString());
        Map<String, List<Shop.Item>> groups = shop.byName(new ArrayList<>(List.of(tea, tea.spare, tea)));
        same(Set.of("tea", "cup"), groups.keySet());
        same(List.of(tea, tea).toString(), groups.get("tea").toString());
        same(Set.of(1L, 1L << 40), shop.keys(new HashMap<>(Map.of(1L, "a", 1L << 40, "b"))));

        same(null, shop.join("a", null));
        same(null, shop.markUp(null));
        same(null, shop.successor(null));
        same(42, shop.successor(41));
        same("by id 7", shop.find(7));
        same("by name 7", shop.find("7"));

        tea.spare = tea;
        Shop.Item cycle = (Shop.Item) shop.identity(tea);
        same(true, cycle.spare == cycle);
        same("ping", ((EchoService) shop).$echo("ping"));
    }

    /** 2.7 hands over a reply's attachments in its cluster layer, which takes two providers. */
    private static void attachments(Shop shop) {
        RpcContext.getContext().setAttachment("trace", "4bf92f");
        same("4bf92f", shop.trace());
        same("4bf92f", RpcContext.getServerContext().getAttachment("traced"));
    }

    /** Each is rethrown as it is, and the method has run once although retries are allowed. */
    private static void exceptions(Shop shop, Shop observer) {
        int before = observer.notes().size();
        same("no more tea", thrown(Shop.SoldOut.class, () -> fail(shop, "declared")).getMessage());
        same("not that one", thrown(IllegalArgumentException.class, () -> fail(shop, "illegal")).getMessage());
        same("it broke", thrown(RuntimeException.class, () -> fail(shop, "error")).getMessage());
        holds("panicked", thrown(RuntimeException.class, () -> fail(shop, "panic")));
        same(before + 4, observer.notes().size());
    }

    private static void generic(String port) {
        ReferenceConfig<GenericService> reference = Dubbo.reference(port);
        reference.setGeneric("true");
        GenericService shop = reference.get();
        same("ab", shop.$invoke("join", new String[] {"java.lang.String", "java.lang.String"}, new Object[] {"a", "b"}));
        same(3L, shop.$invoke("sum", new String[] {"int[]"}, new Object[] {new int[] {1, 2}}));
        same("by id 7", shop.$invoke("find", new String[] {"long"}, new Object[] {7}));
        same("by name 7", shop.$invoke("find", new String[] {"java.lang.String"}, new Object[] {"7"}));

        Map<String, Object> tea = new HashMap<>(Map.of("name", "tea", "id", 7, "size", "SMALL", "price", "1.25"));
        Map<?, ?> dearer = (Map<?, ?>) shop.$invoke("markUp", new String[] {"peer.Shop$Item"}, new Object[] {tea});
        same(
                Arrays.asList("peer.Shop$Item", 7L, "SMALL", new BigDecimal("2.50")),
                Arrays.asList(dearer.get("class"), dearer.get("id"), dearer.get("size"), dearer.get("price")));

        Throwable failure = thrown(null, () -> shop.$invoke("fail", new String[] {"java.lang.String"}, new Object[] {"declared"}));
        same("GenericException", failure.getClass().getSimpleName());
        if (failure instanceof GenericException generic) {
            same("peer.Shop$SoldOut", generic.getExceptionClass());
            same("no more tea", generic.getExceptionMessage());
        }
        holds("no more tea", failure);
    }

    private static void oneWay(String port, Shop observer) throws InterruptedException {
        MethodConfig note = new MethodConfig();
        note.setName("note");
        note.setReturn(false);
        ReferenceConfig<Shop> reference = Dubbo.reference(port);
        reference.setMethods(Collections.singletonList(note));
        reference.get().note("postcard");
        await(() -> observer.notes().contains("postcard, one way"));
    }

    private static void routing(String port, Shop shop) {
        same("main", shop.name());
        same("staff", staff(port, "2.1", "sesame").name());
        holds("Invalid token", thrown(RpcException.class, () -> staff(port, "2.1", "barley").name()));
        holds("Not found exported service", thrown(RpcException.class, () -> staff(port, "9", "sesame").name()));
    }

    private static void exhaustion(Shop shop) throws Exception {
        CompletableFuture<String> held = hold(shop, shop);
        holds("exhausted", thrown(RpcException.class, shop::hold));
        shop.release();
        same("main", held.get());
    }

    private static void oversize(Shop shop) {
        int connection = shop.port();
        holds("over the limit of 1048576", thrown(RpcException.class, () -> shop.join("x".repeat(2 << 20), "")));
        holds("over the limit of 1048576", thrown(RpcException.class, () -> shop.text(2 << 20)));
        same(connection, shop.port());
    }

    /** The draining provider stays connected for the held call, so only the event steers calls away. */
    private static void readOnly(Shop leaving, Shop both, Shop observer) throws Exception {
        await(() -> both.name().equals("leaving"));
        CompletableFuture<String> held = hold(leaving, observer);
        await(() -> Collections.nCopies(40, both).stream().allMatch(shop -> shop.name().equals("main")));
        observer.release();
        same("leaving", held.get());
    }

    private static CompletableFuture<String> hold(Shop shop, Shop observer) throws InterruptedException {
        CompletableFuture<String> held = CompletableFuture.supplyAsync(shop::hold, task -> new Thread(task).start());
        await(() -> observer.notes().contains("held"));
        return held;
    }

    private static Shop staff(String port, String version, String token) {
        ReferenceConfig<Shop> reference = Dubbo.reference(port, "token", token);
        reference.setGroup("staff");
        reference.setVersion(version);
        return reference.get();
    }

    private static Shop.Item item(String name) {
        Shop.Item item = new Shop.Item();
        item.name = name;
        item.id = 7;
        item.price = new BigDecimal("1.25");
        item.added = new Date(1_700_000_000_123L);
        item.size = Shop.Size.LARGE;
        item.tags = new ArrayList<>(List.of("hot", "绿"));
        return item;
    }

    private static Object fail(Shop shop, String how) throws Exception {
        shop.fail(how);
        return null;
    }

    /** What the call throws, which must be of exactly this class unless that is null. */
    private static Throwable thrown(Class<? extends Throwable> type, Callable<?> call) {
        try {
            call.call();
        } catch (Exception failure) {
            if (type != null && failure.getClass() != type) {
                throw new AssertionError("expected " + type, failure);
            }
            return failure;
        }
        throw new AssertionError("nothing was thrown");
    }

    private static void holds(String words, Throwable failure) {
        if (!String.valueOf(failure.getMessage()).contains(words)) {
            throw new AssertionError("expected the words: " + words, failure);
        }
    }

    private static void same(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", got " + actual);
        }
    }

    private static void await(BooleanSupplier condition) throws InterruptedException {
        long deadline = System.currentTimeMillis() + 30_000;
        while (!condition.getAsBoolean()) {
            same(true, System.currentTimeMillis() < deadline);
            Thread.sleep(10);
        }
    }
}
