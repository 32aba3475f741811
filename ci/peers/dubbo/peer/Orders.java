package peer;

import java.io.IOException;
import java.io.Serializable;
import java.math.BigDecimal;
import java.time.*;
import java.util.*;

/** A service whose argument has fields that JSON's types do not fit. It is what `ringwire call` calls. */
public interface Orders {
    /** Says what arrived, with the class of whatever a collection holds. */
    String save(Order order);

    Order same(Order order);

    /** One of each class that a generic reply turns into a map of its getters. */
    List<Object> samples();

    /** Always throws. */
    void refund(Order order) throws Refusal;

    enum Status { NEW, PAID }

    final class Item implements Serializable {
        public long sku;
    }

    final class Order implements Serializable {
        public BigDecimal amount;
        public Date created;
        public LocalDateTime due;
        public Status status;
        public List<Item> items;
        public Map<Long, Integer> stock;
        public double weight;
        public Instant paid;
        public Duration wait;
    }

    final class Refusal extends Exception {
        public int code = 402;

        Refusal() {
            super("no refund", new IllegalStateException("ledger closed"));
        }
    }

    final class Provider implements Orders {
        public static void main(String[] arguments) throws IOException {
            Dubbo.service(Orders.class, new Provider(), Dubbo.protocol(Integer.parseInt(arguments[0]))).export();
            System.out.println("ready");
            System.in.readAllBytes();
            System.exit(0);
        }

        @Override
        public String save(Order order) {
            long sku = order.items.get(0).sku;
            int stock = order.stock.get(7L);
            Long created = order.created == null ? null : order.created.getTime();
            return order.amount + " " + order.status + " " + sku + " " + stock + " " + created + " " + order.due
                + " " + order.weight + " " + order.paid + " " + order.wait;
        }

        @Override
        public Order same(Order order) {
            return order;
        }

        @Override
        public List<Object> samples() {
            ZonedDateTime at = ZonedDateTime.parse("2024-02-29T13:05:09.120+08:00[Asia/Shanghai]");
            return new ArrayList<>(List.of(at, at.toOffsetDateTime(), at.toOffsetDateTime().toOffsetTime(), at.getZone(),
                at.getOffset(), Year.from(at), YearMonth.from(at), MonthDay.from(at), Period.of(1, 2, 3), Locale.US,
                new UUID(1, 2), GregorianCalendar.from(at)));
        }

        @Override
        public void refund(Order order) throws Refusal {
            throw new Refusal();
        }
    }
}
