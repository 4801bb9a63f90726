package suite;

import static fixture.Expect.mentions;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Stomp.to;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULED_DELAY;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Delayed delivery. */
class SchedulingTest extends BrokerTest {
    private static final long HOUR_MS = 3_600_000;

    @Test
    void delayedMessageComesNoEarlierAndHoldsUpNothing() throws Exception {
        Client client = connect();
        MessageConsumer consumer = client.consumer(queue);
        client.send(queue, client.text("in an hour", AMQ_SCHEDULED_DELAY, HOUR_MS));
        client.send(queue, "now");
        receives(consumer, "now");
        long start = System.currentTimeMillis();
        client.send(queue, client.text("soon", AMQ_SCHEDULED_DELAY, 700));

        receives(consumer, "soon");
        assertTrue(System.currentTimeMillis() - start >= 700);
        receivesNothing(consumer);
    }

    @Test
    void delayedMessageSurvivesACrashAndIsDeliveredOnce() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        Client client = connect();
        long start = System.currentTimeMillis();
        client.send(topic, client.text("in an hour", AMQ_SCHEDULED_DELAY, HOUR_MS));
        client.send(topic, client.text("soon", AMQ_SCHEDULED_DELAY, 2000L));
        broker().crashAndRestart();
        try (Client returned = connectAs(clientId)) {
            receives(returned.durable(topic, "audit"), "soon");
            assertTrue(System.currentTimeMillis() - start >= 2000);
        }
        broker().stopAndRestart();

        receivesNothing(connectAs(clientId).durable(topic, "audit"));
    }

    @Test
    void delayInATransactionNeedsItsCommit() throws Exception {
        Client client = connect().in(SESSION_TRANSACTED);
        client.send(queue, client.text("rolled back", AMQ_SCHEDULED_DELAY, 100));
        client.session().rollback();
        long start = System.currentTimeMillis();
        client.send(queue, client.text("committed", AMQ_SCHEDULED_DELAY, 700));
        client.session().commit();

        receives(connect().consumer(queue), "committed");
        assertTrue(System.currentTimeMillis() - start >= 700);
    }

    @Test
    void stompDelaysByTheSameHeader() throws Exception {
        long start = System.currentTimeMillis();
        stomp().send("soon", to(queue), AMQ_SCHEDULED_DELAY + ":700");

        receives(connect().consumer(queue), "soon");
        assertTrue(System.currentTimeMillis() - start >= 700);
    }

    @ParameterizedTest
    @CsvSource({
        "AMQ_SCHEDULED_PERIOD, 1000", "AMQ_SCHEDULED_REPEAT, 2", "AMQ_SCHEDULED_CRON, 0 * * * *"})
    @DiffersFromActiveMq("supports them, where its scheduler is on")
    void otherSchedulingPropertiesAreRefusedByName(String name, String value) throws Exception {
        Client client = connect();
        Message message = client.text("repeated", name, value);

        JMSException refusal = assertThrows(JMSException.class, () -> client.send(queue, message));
        mentions(refusal.getMessage(), name);
        receivesNothing(client.consumer(queue));
    }
}
