package peer;

import java.io.Serializable;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Date;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.TreeSet;

/** Seeded values that crowd around the places where an encoding changes. */
final class Generator {
    enum Colour { RED, GREEN, BLUE { @Override public String toString() { return "blue"; } } }

    static class Named implements Serializable {
        private static final long serialVersionUID = 1;
        String name;
        long id;
    }

    static final class User extends Named {
        private static final long serialVersionUID = -2;
        boolean active;
        byte level;
        short rank;
        char initial;
        int age;
        float ratio;
        double score;
        Long boss;
        Colour colour;
        Date born;
        BigDecimal balance;
        byte[] photo;
        int[] marks;
        Object extra;
    }

    static final class Link implements Serializable {
        private static final long serialVersionUID = 3;
        Link next;
        Object item;
    }

    private static final int[] LENGTHS = {0, 1, 15, 16, 31, 32, 255, 256, 1023, 1024};
    private static final int[] ALPHABET = {0, 'a', 'Z', 0x7f, 0x80, 0xe9, 0x7ff, 0x800, 0x4e2d, 0xffff, 0x1f600};

    private final Random random;
    private final boolean longValues;
    /** Every list, map and object of this body, finished or not. */
    private final List<Object> instances = new ArrayList<>();

    Generator(long seed, boolean longValues) {
        this.random = new Random(seed);
        this.longValues = longValues;
    }

    /** One to four values that may share instances. */
    List<Object> body() {
        instances.clear();
        List<Object> values = new ArrayList<>();
        for (int i = random.nextInt(4); i >= 0; i--) {
            values.add(value(4));
        }
        return values;
    }

    private Object value(int depth) {
        switch (random.nextInt(depth == 0 ? 11 : 21)) {
            case 0: return random.nextBoolean() ? null : random.nextBoolean();
            case 1: return (int) integer();
            case 2: return integer();
            case 3: return real();
            case 4: case 5: return string();
            case 6: return bytes();
            case 7: return date();
            case 8: return colour();
            case 9: return decimal();
            case 10: case 11: return instances.isEmpty() ? null : instances.get(random.nextInt(instances.size()));
            case 12: case 13: return fill(random.nextBoolean() ? new ArrayList<>() : new LinkedList<>(), depth);
            case 14: return set();
            case 15: case 16: return map(depth);
            case 17: return array(depth);
            case 18: return user(depth);
            default: return link(depth);
        }
    }

    private long integer() {
        long near = (1L << random.nextInt(64)) + random.nextInt(3) - 1;
        switch (random.nextInt(4)) {
            case 0: return near;
            case 1: return -near;
            case 2: return random.nextInt(70) - 20;
            default: return random.nextLong() >> random.nextInt(64);
        }
    }

    private double real() {
        switch (random.nextInt(6)) {
            case 0: return integer();
            case 1: return 0.001 * integer();
            case 2: return integer() / 1000.0;
            case 3: return new double[] {Double.NaN, 1 / 0.0, -1 / 0.0, Double.MIN_VALUE, -0.0}[random.nextInt(5)];
            default: return random.nextGaussian() * Math.pow(10, random.nextInt(40) - 20);
        }
    }

    private int length() {
        if (longValues && random.nextInt(600) == 0) {
            return 32768 * (1 + random.nextInt(2)) + random.nextInt(5) - 2;
        }
        return random.nextInt(8) == 0 ? LENGTHS[random.nextInt(longValues ? 10 : 6)] : random.nextInt(12);
    }

    private String string() {
        boolean ascii = random.nextBoolean();
        StringBuilder text = new StringBuilder();
        for (int length = length(); text.length() < length;) {
            text.appendCodePoint(ascii ? 'a' + random.nextInt(26) : ALPHABET[random.nextInt(ALPHABET.length)]);
        }
        return text.toString();
    }

    private byte[] bytes() {
        byte[] bytes = new byte[length()];
        random.nextBytes(bytes);
        return bytes;
    }

    private Date date() {
        return new Date(random.nextBoolean() ? integer() : integer() * 60_000);
    }

    private Colour colour() {
        return Colour.values()[random.nextInt(3)];
    }

    private BigDecimal decimal() {
        BigInteger digits = new BigInteger(random.nextInt(100), random);
        return new BigDecimal(random.nextBoolean() ? digits : digits.negate(), random.nextInt(40) - 10);
    }

    private int size() {
        return random.nextInt(6) == 0 ? 6 + random.nextInt(12) : random.nextInt(4);
    }

    private <T> T remember(T instance) {
        instances.add(instance);
        return instance;
    }

    private Collection<Object> fill(Collection<Object> items, int depth) {
        remember(items);
        for (int i = size(); i > 0; i--) {
            items.add(value(depth - 1));
        }
        return items;
    }

    private Collection<Object> set() {
        Collection<Object> items = remember(random.nextBoolean() ? new LinkedHashSet<>() : new TreeSet<>());
        for (int i = size(); i > 0; i--) {
            items.add(string());
        }
        return items;
    }

    private Map<Object, Object> map(int depth) {
        int kind = random.nextInt(3);
        Map<Object, Object> map = kind == 0 ? new HashMap<>() : kind == 1 ? new LinkedHashMap<>() : new TreeMap<>();
        remember(map);
        boolean numbered = random.nextInt(4) == 0;
        // A hash table's order follows its size, and a reader may choose another beyond this one.
        for (int i = kind == 0 ? random.nextInt(7) : size(); i > 0; i--) {
            map.put(numbered ? (Object) integer() : string(), value(depth - 1));
        }
        return map;
    }

    private Object array(int depth) {
        int size = size();
        switch (random.nextInt(8)) {
            case 0: return remember(random.ints(size).toArray());
            case 1: return remember(random.longs(size).toArray());
            case 2: return remember(random.doubles(size).toArray());
            case 3: return remember(new String[] {string(), null});
            case 4: return remember(new int[][] {{1}, {}, null});
            case 5: return remember(new Link[] {link(depth)});
            case 6: return remember(new Object[] {new boolean[] {true}, new short[] {-300}, new Date[] {date()}});
            default:
                Object[] items = remember(new Object[size]);
                for (int i = 0; i < size; i++) {
                    items[i] = value(depth - 1);
                }
                return items;
        }
    }

    private User user(int depth) {
        User user = remember(new User());
        user.name = string();
        user.id = integer();
        user.active = random.nextBoolean();
        user.level = (byte) integer();
        user.rank = (short) integer();
        user.initial = (char) random.nextInt(0xd800);
        user.age = (int) integer();
        user.ratio = random.nextInt(4000) / 8f;
        user.score = real();
        user.boss = random.nextBoolean() ? null : integer();
        user.colour = colour();
        user.born = date();
        user.balance = decimal();
        user.photo = bytes();
        user.marks = random.ints(size()).toArray();
        user.extra = value(depth - 1);
        return user;
    }

    private Link link(int depth) {
        Link link = remember(new Link());
        link.item = value(depth - 1);
        if (random.nextBoolean()) {
            link.next = remember(new Link());
            link.next.next = link;
        }
        return link;
    }
}
