package peer;

import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.math.BigDecimal;
import java.sql.Timestamp;
import java.time.ZonedDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Calendar;
import java.util.Collection;
import java.util.Date;
import java.util.EnumSet;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;

/** Spells out values by reflection, in the same words as tests/java/description.rs. */
final class Description {
    private final StringBuilder text = new StringBuilder();
    private final Map<Object, Integer> seen = new IdentityHashMap<>();

    static String of(List<?> values) throws ReflectiveOperationException {
        Description description = new Description();
        for (Object value : values) {
            description.add(value);
        }
        return description.text.toString();
    }

    private void add(Object value) throws ReflectiveOperationException {
        String scalar = scalar(value);
        if (scalar != null) {
            text.append(scalar);
        } else if (seen.containsKey(value)) {
            text.append('@').append(seen.get(value));
        } else {
            seen.put(value, seen.size());
            composite(value);
        }
        text.append(',');
    }

    private static String scalar(Object value) {
        if (value == null || value instanceof Boolean) {
            return String.valueOf(value);
        } else if (value instanceof Byte || value instanceof Short || value instanceof Integer) {
            return "i" + value;
        } else if (value instanceof Long) {
            return "l" + value;
        } else if (value instanceof Float || value instanceof Double) {
            // Adding zero drops the sign of -0.0, as Hessian does.
            return "d" + Long.toHexString(Double.doubleToLongBits(((Number) value).doubleValue() + 0.0));
        } else if (value instanceof String || value instanceof Character) {
            return "s" + value.toString().length() + ":" + value.toString().hashCode();
        } else if (value instanceof byte[] bytes) {
            return "b" + bytes.length + ":" + Arrays.hashCode(bytes);
        } else if (value instanceof Timestamp stamp) {
            BigDecimal millis = BigDecimal.valueOf(stamp.getTime()).add(BigDecimal.valueOf(stamp.getNanos() % 1_000_000, 6));
            return literalClass(value) + "." + millis.stripTrailingZeros().toPlainString();
        } else if (value instanceof ZonedDateTime at && at.getZone().equals(at.getOffset())) {
            // Its own text repeats the offset unless the zone is the very same instance.
            return literalClass(value) + "." + at.toOffsetDateTime();
        } else if (value instanceof Calendar calendar) {
            return literalClass(value) + "." + calendar.getTimeInMillis();
        } else if (value instanceof Date date) {
            return (date.getClass() == Date.class ? "t" : literalClass(value) + ".") + date.getTime();
        } else if (value instanceof Enum<?> constant) {
            return constant.getDeclaringClass().getName() + "." + constant.name();
        } else if (value instanceof Number || value instanceof UUID || value instanceof Locale
                || value.getClass().getPackageName().equals("java.time") && !value.getClass().isArray()) {
            return literalClass(value) + "." + value;
        }
        return null;
    }

    /** The public class of a date, a number or their like. */
    static String literalClass(Object value) {
        return value instanceof Calendar ? "java.util.Calendar" : value.getClass().getName().replace("ZoneRegion", "ZoneId");
    }

    /** The class that ringwire gives a list or a map, which for the usual ones is none. */
    private static String className(Object value) {
        Class<?> type = value.getClass();
        if (value instanceof EnumSet<?> set) {
            Enum<?> any = (set.isEmpty() ? EnumSet.complementOf(set) : set).iterator().next();
            return "java.util.EnumSet<" + any.getDeclaringClass().getName() + ">";
        }
        while (type.getName().startsWith("com.google.") && !Modifier.isPublic(type.getModifiers())) {
            type = type.getSuperclass();
        }
        boolean usual = type == ArrayList.class || type == HashMap.class || type.getName().startsWith("java.util.ImmutableCollections");
        return usual ? "" : name(type);
    }

    private void composite(Object value) throws ReflectiveOperationException {
        Class<?> type = value.getClass();
        text.append(className(value)).append('(');
        if (type.isArray()) {
            for (int i = 0; i < Array.getLength(value); i++) {
                add(Array.get(value, i));
            }
        } else if (value instanceof Collection<?> items) {
            for (Object item : items) {
                add(item);
            }
        } else if (value instanceof Map<?, ?> map) {
            text.append('=');
            for (Map.Entry<?, ?> entry : map.entrySet()) {
                add(entry.getKey());
                add(entry.getValue());
            }
        } else {
            for (Map.Entry<String, Object> field : fields(value).entrySet()) {
                text.append(field.getKey()).append('=');
                add(field.getValue());
            }
        }
        text.append(')');
    }

    private static Map<String, Object> fields(Object value) throws ReflectiveOperationException {
        Map<String, Object> fields = new TreeMap<>();
        for (Class<?> type = value.getClass(); !type.getName().startsWith("java."); type = type.getSuperclass()) {
            for (Field field : type.getDeclaredFields()) {
                if (!Modifier.isStatic(field.getModifiers())) {
                    field.setAccessible(true);
                    fields.put(field.getName(), field.get(value));
                }
            }
        }
        if (value instanceof Throwable thrown) {
            fields.put("detailMessage", thrown.getMessage());
            if (thrown.getCause() != null) {
                fields.put("cause", thrown.getCause());
            }
        }
        return fields;
    }

    private static String name(Class<?> type) {
        if (!type.isArray()) {
            return type.getName();
        }
        Class<?> element = type.getComponentType();
        boolean brief = element == String.class || element == Object.class || element == Date.class;
        return "[" + (brief ? element.getSimpleName().toLowerCase() : name(element));
    }
}
