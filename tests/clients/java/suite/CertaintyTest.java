package suite;

import static fixture.Expect.body;
import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Expect;
import fixture.Relay;
import fixture.RestanteOnly;
import java.util.HashSet;
import java.util.List;
import java.util.Random;
import java.util.Set;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTextMessage;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Acks that do not prove that the application is done with a message. */
class CertaintyTest extends BrokerTest {
    private static final ActiveMQQueue DEAD_LETTERS = new ActiveMQQueue("ActiveMQ.DLQ");

    @Test
    void repeatsThatAFailoverClientCallsDuplicatesAreDeadLetters() throws Exception {
        useOwnBroker();
        connect().send(queue, numbers(1, 3));
        Relay relay = relay();
        Client client = connect(factoryFor(failover(relay.url())), null);
        receives(client.in(ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE).consumer(queue), numbers(1, 3));
        relay.dropClients();

        String cause = receivesOnly(connect().consumer(DEAD_LETTERS), numbers(1, 3))
            .get(0).getStringProperty("dlqDeliveryFailureCause");
        assertTrue(cause.contains("uplicate"), cause);
    }

    @Test
    @RestanteOnly("ActiveMQ refuses the ack")
    void messageThatAClientPassedOverForItsPriorityComesAgain() throws Exception {
        Client sender = connect();
        sender.sendWithPriority(queue, "first", 9);
        sender.sendWithPriority(queue, "low", 4);
        sender.sendWithPriority(queue, "second", 9);
        try (Client client = connect("jms.messagePrioritySupported=true")) {
            MessageConsumer consumer = client.in(Session.CLIENT_ACKNOWLEDGE).consumer(queue);
            awaitPrefetched(consumer, 3);
            receives(consumer, List.of("first", "second")).get(1).acknowledge();
        }
        receivesOnly(connect().consumer(queue), "low");
    }

    @Test
    @RestanteOnly("there the client forgets the message, which stays in flight")
    void optimizedAcknowledgementStillGivesUpAMessageThatKeepsFailing() throws Exception {
        useOwnBroker();
        connect().send(queue, "good", "bad");
        Client client = connect("jms.optimizeAcknowledge=true",
            "jms.optimizeAcknowledgeTimeOut=0", "jms.redeliveryPolicy.maximumRedeliveries=2",
            "jms.redeliveryPolicy.initialRedeliveryDelay=0",
            "jms.redeliveryPolicy.redeliveryDelay=0");
        client.consumer(queue).setMessageListener(message -> {
            if (((ActiveMQTextMessage) message).getMessageId().getProducerSequenceId() == 2) {
                throw new IllegalStateException("cannot handle it");
            }
        });

        receivesOnly(connect().consumer(DEAD_LETTERS), "bad");
    }

    @Test
    @RestanteOnly("ActiveMQ refuses the ack")
    void copiesFromBeforeAFailoverDoNotStandInForUnreadMessages() throws Exception {
        Client sender = connect();
        sender.send(queue, "1", "2");
        sender.sendWithPriority(queue, "3", 9);
        sender.sendWithPriority(queue, "4", 9);
        Relay relay = relay();
        try (Client client = connect(factoryFor(failover(relay.url())), null)) {
            MessageConsumer consumer = client.in(Session.CLIENT_ACKNOWLEDGE).consumer(queue);
            receives(consumer, numbers(1, 2));
            client.session().recover();
            relay.dropClients();
            awaitPrefetched(consumer, 6);
            receives(consumer, List.of("1", "2", "1", "2")).get(0).acknowledge();
        }
        receivesOnly(connect().consumer(queue), "3", "4");
    }

    @Test
    @RestanteOnly("ActiveMQ refuses the acks")
    void clientThatSortsAndLeavesHalfWayGetsTheRestAndFewRepeats() throws Exception {
        Client sender = connect();
        Random random = new Random(1);
        for (String body : numbers(1, 600)) {
            sender.sendWithPriority(queue, body, random.nextInt(10));
        }
        Set<String> unread = new HashSet<>(numbers(1, 600));
        try (Client client = connect("jms.messagePrioritySupported=true")) {
            MessageConsumer consumer = client.in(Session.CLIENT_ACKNOWLEDGE).consumer(queue);
            awaitPrefetched(consumer, 600);
            while (unread.size() > 300) {
                Message message = next(consumer);
                unread.remove(body(message));
                if (unread.size() % 10 == 0) {
                    message.acknowledge();
                }
            }
        }

        MessageConsumer successor = connect().consumer(queue);
        int repeats = 0;
        while (!unread.isEmpty()) {
            repeats += unread.remove(body(next(successor))) ? 0 : 1;
        }
        assertTrue(repeats < 100, repeats + " repeats");
    }

    @Test
    void repeatsAfterAFailoverAreSettledByOneAck() throws Exception {
        connect().send(queue, numbers(1, 5));
        Relay relay = relay();
        try (Client client = connect(factoryFor(failover(relay.url())), null)) {
            MessageConsumer consumer = client.in(Session.CLIENT_ACKNOWLEDGE).consumer(queue);
            receives(consumer, numbers(1, 5));
            relay.dropClients();
            receives(consumer, numbers(1, 5)).get(0).acknowledge();
        }
        Expect.receivesNothing(connect().consumer(queue));
    }

    @Test
    @RestanteOnly("it needs a rule for expiry")
    void messageThatExpiresAfterItsAckInATransactionIsNotConsumed() throws Exception {
        useOwnBroker("[queue.'>']\non_expiry = 'dead_letter'");
        Client client = connect("jms.transactedIndividualAck=true");
        MessageConsumer consumer = client.in(Session.SESSION_TRANSACTED).consumer(queue);
        long expiration = connect().sendExpiring(queue, "expires", 1500);
        connect().send(queue, "stays");
        Expect.eventually("it has expired", () -> System.currentTimeMillis() > expiration);
        receives(consumer, "stays");
        client.session().commit();

        receivesOnly(connect().consumer(DEAD_LETTERS), "expires");
    }

    @Test
    @RestanteOnly("ActiveMQ refuses the ack")
    void poisonedTransactionOfAClientThatSortsIsDeadLetteredWhole() throws Exception {
        useOwnBroker();
        Client sender = connect();
        for (int priority : new int[] {5, 1, 9, 7, 0}) {
            sender.sendWithPriority(queue, "p" + priority, priority);
        }
        Client client = connect(
            "jms.messagePrioritySupported=true", "jms.redeliveryPolicy.maximumRedeliveries=0");
        MessageConsumer consumer = client.in(Session.SESSION_TRANSACTED).consumer(queue);
        awaitPrefetched(consumer, 5);
        receives(consumer, List.of("p9", "p7", "p5"));
        client.session().rollback();

        receivesOnly(connect().consumer(DEAD_LETTERS), "p9", "p7", "p5");
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.CLIENT_ACKNOWLEDGE, Session.SESSION_TRANSACTED})
    @RestanteOnly("ActiveMQ stalls in a transaction")
    void batchAfterAPoisonedOneMayExceedThePrefetchToo(int mode) throws Exception {
        useOwnBroker();
        connect().sendBatch(queue, numbers(1, 30));
        Client client =
            connect("jms.prefetchPolicy.all=4", "jms.redeliveryPolicy.maximumRedeliveries=0");
        MessageConsumer consumer = client.in(mode).consumer(queue);
        receives(consumer, numbers(1, 10));
        if (mode == Session.SESSION_TRANSACTED) {
            client.session().rollback();
        } else {
            client.session().recover();
        }

        receives(consumer, numbers(11, 30));
    }

    @Test
    void prefetchedMessagesSurviveARestartWhereNoRedeliveryIsAllowed() throws Exception {
        useOwnBroker();
        connect().sendBatch(queue, numbers(1, 50));
        ActiveMQConnectionFactory factory = factoryFor(failover(broker().url()));
        factory.getRedeliveryPolicy().setMaximumRedeliveries(0);
        Client client = connect(factory, null).in(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = client.consumer(queue);
        awaitPrefetched(consumer, 50);
        broker().stopAndRestart();
        client.roundTrip();

        Set<String> received = new HashSet<>();
        while (received.size() < 50) {
            received.add(body(next(consumer)));
        }
        assertEquals(Set.copyOf(numbers(1, 50)), received);
    }

    @Test
    void causeOfADeadLetterStartsWithTheClassOfTheException() throws Exception {
        useOwnBroker();
        connect().send(queue, "bad");
        connect("jms.redeliveryPolicy.maximumRedeliveries=0").consumer(queue)
            .setMessageListener(message -> {
                throw new IllegalStateException("cannot handle it");
            });

        String cause =
            next(connect().consumer(DEAD_LETTERS)).getStringProperty("dlqDeliveryFailureCause");
        assertTrue(cause.startsWith("java.lang.Throwable: "), cause);
    }

    private static void awaitPrefetched(MessageConsumer consumer, int count) throws Exception {
        Expect.eventually("the messages are prefetched",
            () -> ((ActiveMQMessageConsumer) consumer).getMessageSize() == count);
    }
}
