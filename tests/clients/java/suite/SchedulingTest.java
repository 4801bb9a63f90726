package suite;

import static fixture.Expect.mentions;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Stomp.to;
import static java.util.Collections.nCopies;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULED_CRON;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULED_DELAY;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULED_ID;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULED_PERIOD;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULED_REPEAT;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULER_ACTION;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULER_ACTION_BROWSE;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULER_ACTION_REMOVE;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULER_ACTION_REMOVEALL;
import static org.apache.activemq.ScheduledMessage.AMQ_SCHEDULER_MANAGEMENT_DESTINATION;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import java.util.HashSet;
import java.util.Set;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Delayed and repeated delivery. */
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

    @Test
    void repeatsGoOnAfterACrashAndEachHasItsOwnId() throws Exception {
        useOwnBroker();
        Client client = connect();
        Message message = client.text("again", AMQ_SCHEDULED_PERIOD, 400L);
        message.setIntProperty(AMQ_SCHEDULED_REPEAT, 3);
        client.send(queue, message);
        broker().crashAndRestart();

        Set<String> ids = new HashSet<>();
        for (Message each : receivesOnly(connect().consumer(queue), nCopies(4, "again"))) {
            ids.add(each.getJMSMessageID());
        }
        assertEquals(4, ids.size());
    }

    @Test
    @DiffersFromActiveMq("knows no field for seconds")
    void cronFiresAgainAndAgain() throws Exception {
        useOwnBroker();
        stomp().send("tick", to(queue), AMQ_SCHEDULED_CRON + ":* * * * * *");

        receives(connect().consumer(queue), nCopies(2, "tick"));
    }

    @Test
    void jobsAreBrowsedAndCancelled() throws Exception {
        useOwnBroker();
        Client client = connect();
        client.send(queue, client.text("hourly", AMQ_SCHEDULED_CRON, "0 * * * *"));
        client.send(queue, client.text("in an hour", AMQ_SCHEDULED_DELAY, 2 * HOUR_MS));
        MessageConsumer replies = client.consumer(queue("replies"));
        manage(client, AMQ_SCHEDULER_ACTION_BROWSE, null);
        Message hourly = receivesOnly(replies, "hourly", "in an hour").get(0);

        manage(client, AMQ_SCHEDULER_ACTION_REMOVE, hourly.getStringProperty(AMQ_SCHEDULED_ID));
        manage(client, AMQ_SCHEDULER_ACTION_BROWSE, null);
        receivesOnly(replies, "in an hour");
        manage(client, AMQ_SCHEDULER_ACTION_REMOVEALL, null);
        manage(client, AMQ_SCHEDULER_ACTION_BROWSE, null);
        receivesNothing(replies);
    }

    @ParameterizedTest
    @CsvSource({"AMQ_SCHEDULED_REPEAT, 5000", "AMQ_SCHEDULED_CRON, 0 0 30 2 *"})
    @DiffersFromActiveMq("does not name the property")
    void termsThatMakeNoSenseAreRefusedByName(String name, String value) throws Exception {
        Client client = connect();
        Message message = client.text("repeated", name, value);

        JMSException refusal = assertThrows(JMSException.class, () -> client.send(queue, message));
        mentions(refusal.getMessage(), name);
        receivesNothing(client.consumer(queue));
    }

    private void manage(Client client, String action, String job) throws JMSException {
        Message request = client.text("", AMQ_SCHEDULER_ACTION, action);
        request.setJMSReplyTo(queue("replies"));
        if (job != null) {
            request.setStringProperty(AMQ_SCHEDULED_ID, job);
        }
        client.send(new ActiveMQTopic(AMQ_SCHEDULER_MANAGEMENT_DESTINATION), request);
    }
}
