package peer;

import java.io.Serializable;
import java.lang.reflect.InvocationTargetException;
import java.math.BigDecimal;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** The service that Java and Rust each provide to the other. */
public interface Shop {
    String describe(boolean flag, byte tiny, short small, int number, long big, float single, double real, char letter);

    String join(String left, String right);

    long sum(int[] numbers);

    byte[] reverse(byte[] bytes);

    /** The same item at twice the price. */
    Item markUp(Item item);

    Map<String, List<Item>> byName(List<Item> items);

    Set<Long> keys(Map<Long, String> map);

    Integer successor(Integer number);

    /** These two say which of them was called. */
    String find(long id);

    String find(String name);

    Object identity(Object value);

    /** Throws as {@code how} says: declared, illegal, wrapped, or anything else for a RuntimeException. */
    void fail(String how) throws SoldOut, InvocationTargetException;

    /** Takes a note, as {@link #fail} does too. */
    void note(String text);

    List<String> notes();

    /** The attachment {@code trace}, which the reply also carries as {@code traced}. */
    String trace();

    String text(int length);

    /** Notes {@code held}, and returns {@link #name} after a {@link #release}. */
    String hold();

    void release();

    /** Tells providers apart. */
    String name();

    /** The caller's port, which tells connections apart. */
    int port();

    enum Size {
        SMALL,
        LARGE
    }

    final class Item implements Serializable {
        private static final long serialVersionUID = 1;

        public String name;
        public long id;
        public BigDecimal price;
        public Date added;
        public Size size;
        public List<String> tags;
        public Item spare;

        @Override
        public String toString() {
            Long millis = added == null ? null : added.getTime();
            return name + " " + id + " " + price + " " + millis + " " + size + " " + tags + " (" + spare + ")";
        }
    }

    final class SoldOut extends Exception {
        private static final long serialVersionUID = 2;

        public SoldOut(String message) {
            super(message);
        }
    }
}
