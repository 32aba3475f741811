package peer;

import java.lang.reflect.InvocationTargetException;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import org.apache.dubbo.rpc.RpcContext;

/** Behaves as the provider in tests/dubbo_peers/shop.rs does. */
public final class JavaShop implements Shop {
    private final List<String> notes = new CopyOnWriteArrayList<>();
    private final Semaphore releases = new Semaphore(0);

    @Override
    public String describe(boolean flag, byte tiny, short small, int number, long big, float single, double real, char letter) {
        return flag + " " + tiny + " " + small + " " + number + " " + big + " " + single + " " + real + " " + letter;
    }

    @Override
    public String join(String left, String right) {
        return left == null || right == null ? null : left + right;
    }

    @Override
    public long sum(int[] numbers) {
        return Arrays.stream(numbers).asLongStream().sum();
    }

    @Override
    public byte[] reverse(byte[] bytes) {
        byte[] reversed = new byte[bytes.length];
        for (int i = 0; i < bytes.length; i++) {
            reversed[i] = bytes[bytes.length - 1 - i];
        }
        return reversed;
    }

    @Override
    public Item markUp(Item item) {
        if (item != null) {
            item.price = item.price.multiply(BigDecimal.valueOf(2));
        }
        return item;
    }

    @Override
    public Map<String, List<Item>> byName(List<Item> items) {
        Map<String, List<Item>> groups = new HashMap<>();
        items.forEach(item -> groups.computeIfAbsent(item.name, name -> new ArrayList<>()).add(item));
        return groups;
    }

    @Override
    public Set<Long> keys(Map<Long, String> map) {
        return new HashSet<>(map.keySet());
    }

    @Override
    public Integer successor(Integer number) {
        return number == null ? null : number + 1;
    }

    @Override
    public String find(long id) {
        return "by id " + id;
    }

    @Override
    public String find(String name) {
        return "by name " + name;
    }

    @Override
    public Object identity(Object value) {
        return value;
    }

    @Override
    public void fail(String how) throws SoldOut, InvocationTargetException {
        note(how);
        switch (how) {
            case "declared" -> throw new SoldOut("no more tea");
            case "illegal" -> throw new IllegalArgumentException("not that one", new IllegalStateException("closed"));
            case "wrapped" -> throw new InvocationTargetException(new IllegalStateException("sold out"));
            default -> throw new RuntimeException("it broke");
        }
    }

    @Override
    public void note(String text) {
        notes.add(text);
    }

    @Override
    public List<String> notes() {
        return new ArrayList<>(notes);
    }

    @Override
    public String trace() {
        String trace = RpcContext.getContext().getAttachment("trace");
        RpcContext.getServerContext().setAttachment("traced", trace);
        return trace;
    }

    @Override
    public String text(int length) {
        return "x".repeat(length);
    }

    @Override
    public String hold() {
        note("held");
        releases.acquireUninterruptibly();
        return name();
    }

    @Override
    public void release() {
        notes.remove("held");
        releases.release();
    }

    @Override
    public String name() {
        return "java";
    }

    @Override
    public int port() {
        return RpcContext.getContext().getRemotePort();
    }
}
