package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import fixture.RestanteOnly;
import java.util.List;
import javax.jms.Destination;
import javax.jms.InvalidSelectorException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.ConsumerInfo;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The selector language, on each kind of consumer. */
class SelectorTest extends BrokerTest {
    @ParameterizedTest
    @ValueSource(strings = {
        "n = 7", "n <> 8", "n >= 7 AND n <= 7", "n = 7.0", "price > 2", "-n < 0",
        "n + 1 * 2 = 9", "(n + 1) * 2 = 16", "n / 2.0 = 3.5", "big > 4000000000", "price = 25E-1",
        "n BETWEEN 7 AND 9", "n NOT BETWEEN 8 AND 9", "flag", "flag = TRUE", "NOT (flag = FALSE)",
        "name = 'O''Neil_5%'", "name IN ('x', 'O''Neil_5%')", "name NOT IN ('x')",
        "name LIKE 'O_N%'", "name LIKE '%!_5!%' ESCAPE '!'", "name NOT LIKE 'o%'",
        "city = '東京'", "city LIKE '_京'", "absent IS NULL", "n is not null",
        "absent = 1 OR n = 7", "NOT (absent = 1 AND n = 8)", "NOT (digits = 7)",
        "JMSPriority = 4", "JMSDeliveryMode = 'PERSISTENT'", "JMSType = 'order'",
        "JMSCorrelationID = 'c-1'", "JMSMessageID LIKE 'ID:%'", "JMSTimestamp > 0",
        "JMSXGroupID = 'group'", "JMSDestination LIKE '_____://%'"})
    void matches(String selector) throws Exception {
        everyKindOfConsumerGets(selector, "sample", "end");
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "n = 8", "N = 7", "NOT flag", "n BETWEEN 8 AND 9", "name LIKE 'O.*'", "name IN ('x')",
        "absent = 1", "NOT (absent = 1)", "absent > 1", "absent + 1 = 1", "absent NOT LIKE 'x'",
        "absent NOT IN ('x')", "absent NOT BETWEEN 1 AND 2", "absent = 1 AND n = 7", "n IS NULL",
        "digits = 7", "digits > 5", "n = '7'", "n LIKE '7'", "-name < 1",
        "JMSPriority > 4"})
    void doesNotMatch(String selector) throws Exception {
        everyKindOfConsumerGets(selector, "end");
    }

    @Test
    @DiffersFromActiveMq("divides integers as floating-point numbers")
    void integerDivisionTruncates() throws Exception {
        everyKindOfConsumerGets("n / 2 = 3", "sample", "end");
    }

    @ParameterizedTest
    @ValueSource(strings = {"absent1 = absent2", "n <> absent", "digits <> 8"})
    @DiffersFromActiveMq("departs from the JMS specification, and matches")
    void comparisonWithAnAbsentOrUnlikeValueDoesNotMatch(String selector) throws Exception {
        everyKindOfConsumerGets(selector, "end");
    }

    @Test
    @DiffersFromActiveMq("fails the publisher's send")
    void selectorThatCannotBeEvaluatedTroublesNobody() throws Exception {
        MessageConsumer bystander = connect().consumer(topic);
        everyKindOfConsumerGets("name * 2 > 1", "end");

        receivesOnly(bystander, "sample", "end");
    }

    @Test
    void offlineDurablesEachGetExactlyTheirMatchesAfterACrash() throws Exception {
        useOwnBroker();
        try (Client client = connectAs(clientId)) {
            client.durable(topic, "low", "n <= 100").close();
            client.durable(topic, "middle", "n BETWEEN 51 AND 150").close();
            client.durable(topic, "none", "n < 0").close();
            sendNumbered(topic, 300);
            receives(client.durable(topic, "low", "n <= 100"), numbers(1, 60));
        }
        broker().crashAndRestart();

        Client client = connectAs(clientId);
        receivesOnly(client.durable(topic, "low", "n <= 100"), numbers(61, 100));
        receivesOnly(client.durable(topic, "middle", "n BETWEEN 51 AND 150"), numbers(51, 150));
        receivesNothing(client.durable(topic, "none", "n < 0"));
    }

    @Test
    @DiffersFromActiveMq("looks only at the first few hundred")
    void onlyMatchOnAQueueIsFoundBehindThousands() throws Exception {
        sendNumbered(queue, 5000);

        Client client = connect();
        receivesOnly(client.consumer(queue, "n = 5000"), "5000");
        receives(client.consumer(queue), "1");
    }

    @Test
    void queueKeepsWhatASelectorPassedOver() throws Exception {
        sendNumbered(queue, 6);
        try (Client client = connect()) {
            receivesOnly(client.consumer(queue, "n = 2 OR n = 5"), "2", "5");
        }

        receivesOnly(connect().consumer(queue), "1", "3", "4", "6");
    }

    @Test
    void brokerRefusesAnInvalidSelector() throws Exception {
        ActiveMQConnection connection = connect().connection;
        // The client checks the syntax itself, so the request is made by hand.
        ConsumerId id = new ConsumerId();
        id.setConnectionId(connection.getConnectionInfo().getConnectionId().getValue());
        id.setSessionId(1);
        id.setValue(100);
        ConsumerInfo request = new ConsumerInfo(id);
        request.setDestination(queue);
        request.setSelector("n = = 7");

        assertThrows(InvalidSelectorException.class, () -> connection.syncSendPacket(request));
    }

    @Test
    @DiffersFromActiveMq("has this extension")
    void regularExpressionIsRefused() throws Exception {
        String selector = "REGEX('a.*', name)";
        Client client = connect();

        assertThrows(InvalidSelectorException.class, () -> client.consumer(topic, selector));
    }

    @Test
    @RestanteOnly("a LIKE that does not backtrack")
    void patternWithManyWildcardsStallsNobody() throws Exception {
        Client client = connect();
        MessageConsumer consumer = client.consumer(topic, "name LIKE '" + "%a".repeat(40) + "b'");
        client.send(topic, client.text("near miss", "name", "a".repeat(5000)));
        client.send(topic, client.text("match", "name", "a".repeat(5000) + "b"));

        receivesOnly(consumer, "match");
    }

    /** Sends a sample, then an end mark that always matches. */
    private void everyKindOfConsumerGets(String selector, String... bodies) throws Exception {
        String orEnd = "last IS NOT NULL OR (" + selector + ")";
        Client client = connectAs(clientId);
        MessageConsumer plain = client.consumer(topic, orEnd);
        client.durable(topic, "audit", orEnd).close();
        for (Destination target : List.of(topic, queue)) {
            client.send(target, sample(client));
            client.send(target, client.text("end", "last", true));
        }

        receives(plain, List.of(bodies));
        receives(client.durable(topic, "audit", orEnd), List.of(bodies));
        receives(client.consumer(queue, orEnd), List.of(bodies));
    }

    private static Message sample(Client client) throws JMSException {
        Message message = client.text("sample", "n", 7);
        message.setLongProperty("big", 5_000_000_000L);
        message.setDoubleProperty("price", 2.5);
        message.setBooleanProperty("flag", true);
        message.setStringProperty("name", "O'Neil_5%");
        message.setStringProperty("city", "東京");
        message.setStringProperty("digits", "7");
        message.setStringProperty("JMSXGroupID", "group");
        message.setJMSType("order");
        message.setJMSCorrelationID("c-1");
        return message;
    }

    private void sendNumbered(Destination target, int count) throws Exception {
        Client client = connect().in(SESSION_TRANSACTED);
        for (int number = 1; number <= count; number++) {
            client.send(target, client.text(String.valueOf(number), "n", number));
        }
        client.session().commit();
    }
}
