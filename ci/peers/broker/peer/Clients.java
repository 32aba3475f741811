package peer;

import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;

/** Starts stock clients, each with connections of its own. -Dacl=KEY:SECRET makes them sign. */
final class Clients {
    private static final int PATIENCE_MILLIS = 180_000;
    private static int instances;

    /** It never retries, so any failure shows and no message is stored twice. */
    static DefaultMQProducer producer() throws Exception {
        DefaultMQProducer producer = configured(new DefaultMQProducer(unique("producer"), hook()));
        producer.setSendMsgTimeout(PATIENCE_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        producer.start();
        return producer;
    }

    static DefaultMQPushConsumer push(String group, String topic, Consumer<MessageExt> receiver)
            throws Exception {
        DefaultMQPushConsumer consumer = configured(
                new DefaultMQPushConsumer(unique(group), hook(), new AllocateMessageQueueAveragely()));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        consumer.setConsumeMessageBatchMaxSize(32);
        consumer.setAwaitTerminationMillisWhenShutdown(PATIENCE_MILLIS);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(receiver);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return consumer;
    }

    static DefaultLitePullConsumer lite(String group, String topic) throws Exception {
        DefaultLitePullConsumer consumer =
                configured(new DefaultLitePullConsumer(unique(group), hook()));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullBatchSize(32);
        consumer.subscribe(topic, "*");
        consumer.start();
        return consumer;
    }

    static void await(Object what, BooleanSupplier condition) throws InterruptedException {
        long deadline = System.nanoTime() + PATIENCE_MILLIS * 1_000_000L;
        while (!condition.getAsBoolean()) {
            check(System.nanoTime() < deadline, "gave up waiting: " + what);
            Thread.sleep(5);
        }
    }

    /** Ends the process, since the clients swallow what their listeners throw. */
    static void check(boolean holds, String otherwise) {
        if (!holds) {
            System.err.println(otherwise);
            Runtime.getRuntime().halt(1);
        }
    }

    private static <T extends ClientConfig> T configured(T client) {
        client.setClientIP("127.0.0.1");
        client.setInstanceName(unique("client" + instances++));
        client.setMqClientApiTimeout(PATIENCE_MILLIS);
        return client;
    }

    private static String unique(String name) {
        return name + "-" + ProcessHandle.current().pid();
    }

    private static RPCHook hook() {
        String[] account = System.getProperty("acl", "").split(":");
        return account.length < 2
                ? null
                : new AclClientRPCHook(new SessionCredentials(account[0], account[1]));
    }
}
