package peer;

import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Date;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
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
        } else if (value instanceof Date date) {
            return "t" + date.getTime();
        } else if (value instanceof Enum<?> constant) {
            return constant.getDeclaringClass().getName() + "." + constant.name();
        } else if (value instanceof BigDecimal || value instanceof UUID) {
            return value.getClass().getName() + "." + value;
        }
        return null;
    }

    private void composite(Object value) throws ReflectiveOperationException {
        Class<?> type = value.getClass();
        text.append(type == ArrayList.class || type == HashMap.class ? "" : name(type)).append('(');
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
