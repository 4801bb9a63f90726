package suite;

import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Expect.waitPast;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.RestanteOnly;
import java.util.List;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.ResourceAllocationException;
import javax.jms.TransactionRolledBackException;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Limits on a backlog, and how a subscriber learns what it missed. */
@RestanteOnly("the settings for limits")
class LimitTest extends BrokerTest {
    private static final String MISSED = "RestanteMissed";
    private static final String CONFIG = """
        [queue."*.jobs"]
        max_messages = 3

        [queue."*.blobs"]
        max_bytes = "100KB"

        [queue."*.brief"]
        time_to_live = "300ms"

        [topic."*.events"]
        max_messages = 3

        [topic."*.prices"]
        max_messages = 3
        overflow = "discard_oldest"
        """;

    @BeforeEach
    void configure() throws Exception {
        useOwnBroker(CONFIG);
    }

    @Test
    void fullQueueRefusesUntilItIsRead() throws Exception {
        Client client = connect();
        client.send(queue, numbers(1, 3));
        assertThrows(ResourceAllocationException.class, () -> client.send(queue, "refused"));

        MessageConsumer consumer = client.consumer(queue);
        receives(consumer, "1");
        client.send(queue, "4");
        receivesOnly(consumer, numbers(2, 4));
    }

    @Test
    void limitOnBytesHoldsAcrossACrash() throws Exception {
        String blob = "x".repeat(40_000);
        connect().send(queue("blobs"), blob, blob);
        broker().crashAndRestart();

        Client client = connect();
        assertThrows(ResourceAllocationException.class, () -> client.send(queue("blobs"), blob));
        client.send(queue("blobs"), "small");
        receivesOnly(client.consumer(queue("blobs")), blob, blob, "small");
    }

    @Test
    void oneFullSubscriptionRefusesTheMessageForAll() throws Exception {
        register(topic, "absent");
        Client client = connect();
        MessageConsumer healthy = client.consumer(topic);
        client.send(topic, numbers(1, 3));
        receives(healthy, numbers(1, 3));

        assertThrows(ResourceAllocationException.class, () -> client.send(topic, "refused"));
        receivesNothing(healthy);
    }

    @Test
    void asyncSenderHearsOfARefusal() throws Exception {
        Client client = connect("jms.useAsyncSend=true");
        client.send(queue, numbers(1, 4));

        assertInstanceOf(ResourceAllocationException.class, next(client.failures));
    }

    @Test
    void transactionThatDoesNotFitLeavesNothing() throws Exception {
        Client client = connect().in(SESSION_TRANSACTED);
        client.send(queue("other"), "half");
        client.send(queue, numbers(1, 4));

        assertThrows(TransactionRolledBackException.class, () -> client.session().commit());
        receivesNothing(connect().consumer(queue("*")));
    }

    @Test
    void compositeSendThatDoesNotFitLeavesNothing() throws Exception {
        Client client = connect();
        client.send(queue, numbers(1, 3));
        Queue both = queue("other," + queue.getPhysicalName());

        assertThrows(ResourceAllocationException.class, () -> client.send(both, "refused"));
        receivesNothing(client.consumer(queue("other")));
    }

    @Test
    void discardingKeepsTheNewestAndSaysHowManyWereMissed() throws Exception {
        ActiveMQTopic prices = topic("prices");
        register(prices, "absent");
        Client client = connectAs(unique + "-healthy");
        MessageConsumer healthy = client.durable(prices, "healthy");
        for (String body : numbers(1, 10)) {
            client.send(prices, body);
            assertFalse(receives(healthy, body).propertyExists(MISSED));
        }
        broker().crashAndRestart();

        List<Message> kept =
            receivesOnly(connectAs(clientId).durable(prices, "absent"), numbers(8, 10));
        assertEquals(7L, kept.get(0).getObjectProperty(MISSED));
        assertFalse(kept.get(1).propertyExists(MISSED));
    }

    @Test
    void plainSubscriberWithAPendingLimitLosesItsOldest() throws Exception {
        Client client = connect(
            "jms.prefetchPolicy.all=1", "jms.prefetchPolicy.maximumPendingMessageLimit=3");
        MessageConsumer slow = client.consumer(topic("news"));
        client.send(topic("news"), numbers(1, 20));

        receives(slow, "1");
        List<Message> kept = receivesOnly(slow, numbers(18, 20));
        assertEquals(16L, kept.get(0).getObjectProperty(MISSED));
    }

    @Test
    void expiriesCountAsMissed() throws Exception {
        register(topic("news"), "absent");
        Client client = connectAs(clientId);
        client.sendExpiring(topic("news"), "brief", 1000);
        waitPast(client.sendExpiring(topic("news"), "brief", 1000));
        client.send(topic("news"), "lasting");

        Message message = receives(client.durable(topic("news"), "absent"), "lasting");
        assertEquals(2L, message.getObjectProperty(MISSED));
    }

    @Test
    void destinationsTimeToLiveExpiresWhatHadNone() throws Exception {
        Client client = connect("jms.consumerExpiryCheckEnabled=false");
        client.send(queue("brief"), "stale");
        waitPast(System.currentTimeMillis() + 300);

        receivesNothing(client.consumer(queue("brief")));
    }
}
