package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Relay;
import java.util.List;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQTempQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Local transactions: all or nothing, across destinations and crashes. */
class TransactionTest extends BrokerTest {
    private static final String NO_DELAY = "jms.redeliveryPolicy.initialRedeliveryDelay=0";
    /** Together 40 MB. */
    private static final List<String> BULK =
        numbers(1, 400).stream().map(number -> number + "x".repeat(100_000)).toList();

    @Test
    void sendsAppearAtCommitAndNotAfterRollback() throws Exception {
        MessageConsumer subscriber = connect().consumer(topic);
        MessageConsumer worker = connect().consumer(queue);
        Client client = connect().in(SESSION_TRANSACTED);
        client.send(topic, "rolled back");
        client.send(queue, "rolled back");
        client.session().rollback();
        client.send(topic, "1", "2");
        client.send(queue, "3");
        client.roundTrip();
        receivesNothing(subscriber);
        receivesNothing(worker);

        client.session().commit();
        receivesOnly(subscriber, "1", "2");
        receivesOnly(worker, "3");
    }

    @Test
    void openTransactionHoldsUpNoOtherPublisher() throws Exception {
        MessageConsumer consumer = connectAs(clientId).durable(topic, "audit");
        Client slow = connect().in(SESSION_TRANSACTED);
        slow.send(topic, "begun first");
        slow.roundTrip();
        connect().send(topic, "overtakes");
        receives(consumer, "overtakes");

        slow.session().commit();
        receives(consumer, "begun first");
    }

    @Test
    void sessionsOfOneConnectionCommitSeparately() throws Exception {
        Client client = connect().in(SESSION_TRANSACTED);
        Session first = client.session();
        client.send(queue, "rolled back");
        client.in(SESSION_TRANSACTED).send(queue, "committed");
        client.session().commit();
        first.rollback();

        receivesOnly(connect().consumer(queue), "committed");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void rollbackRedeliversEachMessageOnce(boolean individually) throws Exception {
        connect().send(queue, numbers(1, 3));
        ActiveMQConnectionFactory factory = factory(NO_DELAY);
        factory.setTransactedIndividualAck(individually);
        try (Client client = connect(factory, null).in(SESSION_TRANSACTED)) {
            MessageConsumer consumer = client.consumer(queue);
            receives(consumer, numbers(1, 3));
            client.session().rollback();
            for (Message message : receivesOnly(consumer, numbers(1, 3))) {
                assertTrue(message.getJMSRedelivered());
            }
            client.session().commit();
        }

        receivesNothing(connect().consumer(queue));
    }

    @Test
    void commitSettlesForAConsumerThatHasClosed() throws Exception {
        connect().send(queue, numbers(1, 3));
        try (Client client = connect().in(SESSION_TRANSACTED)) {
            MessageConsumer consumer = client.consumer(queue);
            receives(consumer, numbers(1, 2));
            consumer.close();
            client.session().commit();
        }

        receivesOnly(connect().consumer(queue), "3");
    }

    @Test
    void droppedConnectionRollsBack() throws Exception {
        connect().send(queue, "order");
        Relay relay = relay();
        Client client = connect(factoryFor(relay.url()), null).in(SESSION_TRANSACTED);
        receives(client.consumer(queue), "order");
        client.send(queue("invoices"), "invoice");
        client.roundTrip();
        relay.dropClients();

        assertTrue(receives(connect().consumer(queue), "order").getJMSRedelivered());
        receivesNothing(connect().consumer(queue("invoices")));
    }

    @Test
    void crashKeepsTheCommittedReceiveAndSendAndUndoesTheOpenOnes() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().send(topic, "order 1", "order 2");
        Client client = connectAs(clientId).in(SESSION_TRANSACTED);
        MessageConsumer orders = client.durable(topic, "audit");
        receives(orders, "order 1");
        client.send(queue, "invoice 1");
        client.session().commit();
        receives(orders, "order 2");
        client.send(queue, "invoice 2");
        client.roundTrip();
        broker().crashAndRestart();

        Client returned = connectAs(clientId);
        receivesOnly(returned.durable(topic, "audit"), "order 2");
        receivesOnly(returned.consumer(queue), "invoice 1");
    }

    @Test
    void largeTransactionIsAllOrNothing() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        Client client = connect().in(SESSION_TRANSACTED);
        client.send(topic, BULK);
        client.session().rollback();
        client.send(topic, BULK);
        client.session().commit();
        client.send(topic, BULK);
        client.roundTrip();
        broker().crashAndRestart();

        receivesOnly(connectAs(clientId).durable(topic, "audit"), BULK);
    }

    @Test
    void transactionOfManyMessagesMovesThemAll() throws Exception {
        connect().sendBatch(queue, numbers(1, 2500));
        try (Client client = connect().in(SESSION_TRANSACTED)) {
            for (Message message : receives(client.consumer(queue), numbers(1, 2500))) {
                client.send(queue("moved"), message);
            }
            client.session().commit();
        }

        receivesNothing(connect().consumer(queue));
        receivesOnly(connect().consumer(queue("moved")), numbers(1, 2500));
    }

    @Test
    void failedSendFailsTheCommit() throws Exception {
        Client client = connect("jms.watchTopicAdvisories=false").in(SESSION_TRANSACTED);
        client.send(queue, "half");
        client.send(new ActiveMQTempQueue("ID:gone-1:1:1"), "other half");

        assertThrows(JMSException.class, () -> client.session().commit());
        receivesNothing(connect().consumer(queue));
    }
}
