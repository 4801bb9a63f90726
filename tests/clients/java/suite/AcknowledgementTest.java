package suite;

import static fixture.Expect.body;
import static fixture.Expect.eventually;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Stomp.to;
import static javax.jms.Session.AUTO_ACKNOWLEDGE;
import static javax.jms.Session.CLIENT_ACKNOWLEDGE;
import static javax.jms.Session.DUPS_OK_ACKNOWLEDGE;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.apache.activemq.ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import fixture.Relay;
import fixture.Stomp;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What each way of acknowledging settles, and what comes back flagged as redelivered. */
class AcknowledgementTest extends BrokerTest {
    private static final String SMALL_PREFETCH = "jms.prefetchPolicy.all=10";

    @ParameterizedTest
    @ValueSource(ints = {
        SESSION_TRANSACTED, AUTO_ACKNOWLEDGE, CLIENT_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE,
        INDIVIDUAL_ACKNOWLEDGE})
    void everyModeSettlesMoreMessagesThanThePrefetch(int mode) throws Exception {
        register(topic, "audit");
        connect().sendBatch(topic, numbers(1, 53));
        connect().sendBatch(queue, numbers(1, 53));

        try (Client client = connectAs(clientId, SMALL_PREFETCH).in(mode)) {
            List<Message> messages = receives(client.durable(topic, "audit"), numbers(1, 53));
            messages.addAll(receives(client.consumer(queue), numbers(1, 53)));
            for (Message message : messages) {
                assertFalse(message.getJMSRedelivered());
                message.acknowledge();
            }
            if (mode == SESSION_TRANSACTED) {
                client.session().commit();
            }
        }

        Client returned = connectAs(clientId);
        receivesNothing(returned.durable(topic, "audit"));
        receivesNothing(returned.consumer(queue));
    }

    @ParameterizedTest
    @ValueSource(ints = {
        SESSION_TRANSACTED, AUTO_ACKNOWLEDGE, CLIENT_ACKNOWLEDGE, DUPS_OK_ACKNOWLEDGE,
        INDIVIDUAL_ACKNOWLEDGE})
    void plainSubscriberGetsMoreThanThePrefetchInEveryMode(int mode) throws Exception {
        MessageConsumer consumer = connect(SMALL_PREFETCH).in(mode).consumer(topic);
        connect().sendBatch(topic, numbers(1, 53));

        receivesOnly(consumer, numbers(1, 53));
    }

    @Test
    void optimizedAcknowledgementSettlesEverything() throws Exception {
        connect().sendBatch(queue, numbers(1, 53));
        try (Client client = connect(SMALL_PREFETCH, "jms.optimizeAcknowledge=true")) {
            receives(client.consumer(queue), numbers(1, 53));
        }

        receivesNothing(connect().consumer(queue));
    }

    @Test
    void clientAcknowledgeCoversEverythingReceivedSoFar() throws Exception {
        register(topic, "audit");
        connect().send(topic, numbers(1, 6));
        try (Client client = connectAs(clientId).in(CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = client.durable(topic, "audit");
            receives(consumer, numbers(1, 3)).get(0).acknowledge();
            receives(consumer, "4");
        }

        receivesOnly(connectAs(clientId).durable(topic, "audit"), numbers(4, 6));
    }

    @Test
    void recoverRepeatsWhatIsUnacknowledgedOnce() throws Exception {
        Client client = connect("jms.redeliveryPolicy.initialRedeliveryDelay=0");
        client.in(CLIENT_ACKNOWLEDGE).send(queue, numbers(1, 3));
        MessageConsumer consumer = client.consumer(queue);
        receives(consumer, "1").acknowledge();
        receives(consumer, numbers(2, 3));
        client.session().recover();

        assertEquals(List.of(2, 2), deliveryCounts(receivesOnly(consumer, "2", "3")));
    }

    @Test
    void exactlyTheUnacknowledgedReturnAfterARestartWithManyHoles() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().sendBatch(topic, numbers(1, 3000));
        List<String> holes = new ArrayList<>();
        try (Client client = connectAs(clientId).in(INDIVIDUAL_ACKNOWLEDGE)) {
            List<Message> messages = receives(client.durable(topic, "audit"), numbers(1, 3000));
            Random random = new Random(1);
            Collections.shuffle(messages, random);
            for (Message message : messages) {
                if (random.nextBoolean()) {
                    message.acknowledge();
                } else {
                    holes.add(body(message));
                }
            }
        }
        broker().stopAndRestart();

        holes.sort((left, right) -> Integer.parseInt(left) - Integer.parseInt(right));
        receivesOnly(connectAs(clientId).durable(topic, "audit"), holes);
    }

    @Test
    void acknowledgementWithAReceiptSurvivesACrash() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().send(topic, numbers(1, 3));
        Stomp client = stomp("client-id:" + clientId);
        client.request("SUBSCRIBE", "id:1", to(topic), "activemq.subscriptionName:audit",
            "ack:client-individual");
        client.next();
        client.request("ACK", "id:" + client.next().header("ack"));
        broker().crashAndRestart();

        receivesOnly(connectAs(clientId).durable(topic, "audit"), "1", "3");
    }

    @Test
    void acknowledgementThatTheBrokerHasReadSurvivesACrash() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().send(topic, numbers(1, 5));
        Client client = connectAs(clientId);
        receives(client.durable(topic, "audit"), numbers(1, 3));
        client.roundTrip();
        broker().crashAndRestart();

        receivesOnly(connectAs(clientId).durable(topic, "audit"), "4", "5");
    }

    @Test
    @DiffersFromActiveMq("forgets in a crash what it had delivered")
    void unacknowledgedIsFlaggedAfterACrash() throws Exception {
        useOwnBroker();
        Client client = connectAs(clientId).in(CLIENT_ACKNOWLEDGE);
        MessageConsumer durable = client.durable(topic, "audit");
        client.send(topic, "seen");
        client.send(queue, "seen");
        receives(durable, "seen");
        receives(client.consumer(queue), "seen");
        broker().crashAndRestart();

        Client returned = connectAs(clientId);
        assertTrue(receives(returned.durable(topic, "audit"), "seen").getJMSRedelivered());
        assertTrue(receives(returned.consumer(queue), "seen").getJMSRedelivered());
    }

    @Test
    void neverDeliveredIsNotFlaggedAfterACrash() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().send(topic, "unseen");
        broker().crashAndRestart();

        MessageConsumer consumer = connectAs(clientId).durable(topic, "audit");
        assertFalse(receives(consumer, "unseen").getJMSRedelivered());
    }

    @Test
    void unacknowledgedIsFlaggedAfterADroppedSocket() throws Exception {
        Relay relay = relay();
        Client client = connect(factoryFor(relay.url()), null).in(CLIENT_ACKNOWLEDGE);
        client.send(queue, "seen");
        receives(client.consumer(queue), "seen");
        relay.dropClients();

        Message again = receives(connect().consumer(queue), "seen");
        assertTrue(again.getJMSRedelivered());
        assertEquals(List.of(2), deliveryCounts(List.of(again)));
    }

    @Test
    void afterACleanCloseOnlyWhatTheApplicationSawIsFlagged() throws Exception {
        register(topic, "audit");
        connect().send(topic, numbers(1, 4));
        connect().send(queue, numbers(1, 4));
        for (int round = 0; round < 2; round++) {
            try (Client client = connectAs(clientId).in(CLIENT_ACKNOWLEDGE)) {
                receives(client.durable(topic, "audit"), numbers(1, 2));
            }
            try (Client client = connect().in(CLIENT_ACKNOWLEDGE)) {
                receives(client.consumer(queue), numbers(1, 2));
            }
        }

        Client returned = connectAs(clientId);
        List<Integer> counts = List.of(3, 3, 1, 1);
        assertEquals(
            counts, deliveryCounts(receives(returned.durable(topic, "audit"), numbers(1, 4))));
        assertEquals(counts, deliveryCounts(receives(returned.consumer(queue), numbers(1, 4))));
    }

    @Test
    void consumerThatTookNothingLeavesNothingFlagged() throws Exception {
        connect().send(queue, "unseen");
        try (Client client = connect()) {
            ActiveMQMessageConsumer idle = (ActiveMQMessageConsumer) client.consumer(queue);
            eventually("it is prefetched", () -> idle.getMessageSize() == 1);
        }

        assertFalse(receives(connect().consumer(queue), "unseen").getJMSRedelivered());
    }

    private static List<Integer> deliveryCounts(List<Message> messages) throws JMSException {
        List<Integer> counts = new ArrayList<>();
        for (Message message : messages) {
            counts.add(message.getIntProperty("JMSXDeliveryCount"));
        }
        return counts;
    }
}
