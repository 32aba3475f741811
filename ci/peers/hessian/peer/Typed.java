package peer;

import com.google.common.collect.*;
import java.io.Serializable;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.*;
import java.util.*;

/** Seeded instances of the JDK's and Guava's classes, each with the type that a method would declare. */
final class Typed {
    /** What a serialization can read back of what it writes itself. */
    enum Support { HESSIAN_3, HESSIAN_4, STREAM }

    record Case(String type, Object value) {}

    /** Readers treat a field of a declared type differently from an Object. */
    static final class Holder implements Serializable {
        private static final long serialVersionUID = 6;
        LocalDateTime at;
        Duration took;
        BigInteger count;
        java.sql.Timestamp stamp;
        Calendar calendar;
        Locale locale;
        EnumSet<Generator.Colour> colours;
        ImmutableList<Object> items;
    }

    private static final String COLOUR = Generator.Colour.class.getName();
    private static final String GUAVA = "com.google.common.collect.";
    private static final List<String> ZONES = ZoneId.getAvailableZoneIds().stream().sorted().toList();

    private final Random random;
    private final Support support;

    Typed(long seed, Support support) {
        this.random = new Random(seed);
        this.support = support;
    }

    Case next() {
        return random.nextInt(3) == 0 ? container() : of(literal());
    }

    private static Case of(Object literal) {
        return new Case(Description.literalClass(literal), literal);
    }

    private Object literal() {
        return switch (random.nextInt(22)) {
            case 0 -> date();
            case 1 -> time();
            case 2 -> dateTime();
            case 3 -> random.nextInt(50) == 0 ? pick(Instant.MIN, Instant.MAX) : dateTime().toInstant(offset());
            case 4 -> duration();
            case 5 -> Period.of((int) number(), (int) number(), (int) number());
            case 6 -> Year.from(date());
            case 7 -> YearMonth.from(date());
            case 8 -> MonthDay.from(date());
            case 9 -> offset();
            case 10 -> zone();
            case 11 -> time().atOffset(offset());
            case 12 -> dateTime().atOffset(offset());
            case 13 -> ZonedDateTime.ofInstant(Instant.ofEpochSecond(random.nextInt(), nanos()), pick(zone(), offset()));
            case 14 -> new java.sql.Date(millis());
            case 15 -> new java.sql.Time(millis());
            case 16 -> timestamp();
            case 17 -> calendar();
            case 18 -> locale();
            case 19 -> integer();
            case 20 -> new BigDecimal(integer(), random.nextInt(60) - 20);
            default -> new UUID(random.nextLong(), number());
        };
    }

    private Case container() {
        List<Object> items = new ArrayList<>();
        for (int i = random.nextInt(10); i > 0; i--) {
            items.add(literal());
        }
        // Guava gives a map of one entry another class.
        Map<Long, LocalDate> dates = new TreeMap<>(Map.of(-1L, LocalDate.EPOCH, 1L + random.nextInt(99), LocalDate.MAX));
        // Hessian 3 cannot read Guava's maps, and writes List.of and its like without their elements.
        return switch (random.nextInt(support == Support.HESSIAN_3 ? 8 : 16)) {
            case 0 -> new Case("java.util.EnumSet<" + COLOUR + ">", colours());
            case 1 -> new Case(GUAVA + "ImmutableList", ImmutableList.copyOf(items));
            case 2 -> new Case(GUAVA + "ImmutableSet<Long>", ImmutableSet.of(number(), number()));
            case 3 -> new Case(GUAVA + "ImmutableSortedSet<Long>", ImmutableSortedSet.of(number(), number()));
            case 4 -> new Case(GUAVA + "ImmutableSet<" + COLOUR + ">", Sets.immutableEnumSet(colours()));
            case 5 -> new Case("Integer[]", new Integer[] {(int) number(), null});
            case 6 -> new Case("float[]", new float[] {random.nextFloat(), 99.8f, Float.NaN});
            case 7 -> new Case("-", holder(items));
            case 8 -> new Case(GUAVA + "ImmutableMap<Long,java.time.LocalDate>", ImmutableMap.copyOf(dates));
            case 9 -> new Case(GUAVA + "ImmutableSortedMap<Long,Object>", ImmutableSortedMap.copyOf(dates));
            case 10 -> new Case(GUAVA + "ImmutableBiMap<Long,Object>", ImmutableBiMap.copyOf(dates));
            case 11 -> new Case(GUAVA + "ImmutableMap<" + COLOUR + ",int>",
                Maps.immutableEnumMap(Map.of(Generator.Colour.RED, 1, Generator.Colour.BLUE, 2)));
            case 12 -> new Case("java.util.List", List.copyOf(items));
            case 13 -> new Case("java.util.Map<java.time.LocalDate,Object>", Map.of(date(), literal()));
            case 14 -> new Case("java.time.DayOfWeek", date().getDayOfWeek());
            default -> support == Support.STREAM
                ? new Case("java.util.EnumMap<" + COLOUR + ",Long>", new EnumMap<>(Map.of(Generator.Colour.GREEN, number())))
                : container();
        };
    }

    private Holder holder(List<Object> items) {
        Holder holder = new Holder();
        holder.at = dateTime();
        holder.took = duration();
        holder.count = integer();
        // Hessian writes such a field as a plain date.
        holder.stamp = support == Support.STREAM ? timestamp() : null;
        holder.calendar = calendar();
        holder.locale = locale();
        holder.colours = colours();
        // Hessian 3 reads Guava's collections only where Object is declared.
        holder.items = support == Support.HESSIAN_3 ? null : ImmutableList.builder().addAll(items).add("last").build();
        return holder;
    }

    @SafeVarargs
    private <T> T pick(T... choices) {
        return choices[random.nextInt(choices.length)];
    }

    private long number() {
        return random.nextInt(4) == 0 ? 0 : random.nextLong() >> random.nextInt(64);
    }

    private long millis() {
        return number() >> 8;
    }

    private int nanos() {
        int unit = pick(1, 1000, 1_000_000, 1_000_000_000);
        return random.nextInt(1_000_000_000) / unit * unit;
    }

    private LocalDate date() {
        return random.nextInt(50) == 0 ? pick(LocalDate.MIN, LocalDate.MAX) : LocalDate.ofEpochDay(number() % 300_000_000_000L);
    }

    private LocalTime time() {
        return LocalTime.of(random.nextInt(24), pick(0, random.nextInt(60)), pick(0, random.nextInt(60)), nanos());
    }

    private LocalDateTime dateTime() {
        return date().atTime(time());
    }

    private Duration duration() {
        return Duration.ofSeconds(number(), nanos());
    }

    private ZoneOffset offset() {
        int unit = pick(1, 60, 900, 3600);
        return ZoneOffset.ofTotalSeconds((random.nextInt(36 * 3600 + 1) - 18 * 3600) / unit * unit);
    }

    private ZoneId zone() {
        return ZoneId.of(pick(ZONES.get(random.nextInt(ZONES.size())), "UTC", "GMT+08:00"));
    }

    private java.sql.Timestamp timestamp() {
        java.sql.Timestamp timestamp = new java.sql.Timestamp(millis());
        if (support == Support.STREAM) {
            timestamp.setNanos(nanos());
        }
        return timestamp;
    }

    private Calendar calendar() {
        Calendar calendar = new GregorianCalendar(TimeZone.getTimeZone(zone()));
        calendar.setTimeInMillis(millis());
        return calendar;
    }

    private Locale locale() {
        Locale plain = pick(Locale.US, Locale.ROOT, Locale.FRENCH, new Locale("", "CN"), new Locale("en", "", "x_y"));
        Locale script = Locale.forLanguageTag("zh-Hans-CN");
        Locale extended = Locale.forLanguageTag(pick("de-DE-POSIX-u-co-phonebk", "sr-Latn-x-own"));
        return switch (support) {
            case HESSIAN_3 -> plain;
            case HESSIAN_4 -> pick(plain, script);
            case STREAM -> pick(plain, script, extended);
        };
    }

    private BigInteger integer() {
        BigInteger size = new BigInteger(pick(0, 31, 32, 33, 64, random.nextInt(4097)), random);
        return pick(size, size.negate());
    }

    private EnumSet<Generator.Colour> colours() {
        EnumSet<Generator.Colour> colours = EnumSet.allOf(Generator.Colour.class);
        colours.removeIf(colour -> random.nextBoolean());
        return colours;
    }
}
