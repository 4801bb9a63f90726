package suite;

import static fixture.Expect.body;
import static fixture.Expect.next;
import static fixture.Expect.receives;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import javax.jms.BytesMessage;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Session;
import javax.jms.StreamMessage;
import org.apache.activemq.command.ActiveMQMessage;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Every kind of body, header and property arrives as it was sent. */
class MessageTest extends BrokerTest {
    private static final String TEXT = "plain, naïve, 東京, 😀, \0 and a line\nbreak";
    private static final byte[] BYTES = {0, 1, -1, 127, -128};
    private static final Map<String, Object> VALUES = Map.of(
        "flag", true, "tiny", (byte) -8, "small", (short) -1600, "medium", -320_000,
        "large", Long.MIN_VALUE, "single", 1.5f, "precise", -2.25e100, "words", "naïve 東京",
        "lengthy", "é".repeat(40_000));

    @ParameterizedTest
    @CsvSource({"9, 9", "10, 10", "11, 11", "12, 12", "9, 12", "12, 9"})
    void everyKindCrossesWireVersions(int sender, int receiver) throws Exception {
        Client consuming = connect("wireFormat.version=" + receiver);
        MessageConsumer consumer = consuming.consumer(topic);
        sendEveryKind(connect("wireFormat.version=" + sender));

        receivesEveryKind(consumer);
        assertEquals(receiver, consuming.connection.getProtocolVersion());
    }

    @Test
    void everyKindSurvivesACrashPlainAndCompressed() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        sendEveryKind(connect());
        sendEveryKind(connect("jms.useCompression=true"));
        broker().crashAndRestart();

        MessageConsumer consumer = connectAs(clientId).durable(topic, "audit");
        receivesEveryKind(consumer);
        receivesEveryKind(consumer);
    }

    @ParameterizedTest
    @ValueSource(ints = {9, 12})
    void headersArriveUnchanged(int version) throws Exception {
        Client client = connect("wireFormat.version=" + version);
        Message sent = client.text("body", "JMSXGroupID", "group");
        sent.setIntProperty("JMSXGroupSeq", 7);
        sent.setJMSCorrelationID("correlation 😀");
        sent.setJMSType("type");
        sent.setJMSReplyTo(topic);
        client.session().createProducer(queue).send(sent, DeliveryMode.PERSISTENT, 8, 3_600_000);

        Message received = next(connect().consumer(queue));
        assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
        assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
        assertEquals(sent.getJMSExpiration(), received.getJMSExpiration());
        assertEquals(queue, received.getJMSDestination());
        assertEquals(topic, received.getJMSReplyTo());
        assertEquals(DeliveryMode.PERSISTENT, received.getJMSDeliveryMode());
        assertEquals(8, received.getJMSPriority());
        assertEquals("correlation 😀", received.getJMSCorrelationID());
        assertEquals("type", received.getJMSType());
        assertEquals("group", received.getStringProperty("JMSXGroupID"));
        assertEquals(7, received.getIntProperty("JMSXGroupSeq"));
    }

    @Test
    void unsetHeadersStayUnset() throws Exception {
        Client client = connect();
        MessageProducer producer = client.session().createProducer(queue);
        producer.setDisableMessageTimestamp(true);
        producer.send(client.text("bare"));

        Message received = next(client.consumer(queue));
        assertEquals(0, received.getJMSTimestamp());
        assertEquals(0, received.getJMSExpiration());
        assertNull(received.getJMSCorrelationID());
        assertNull(received.getJMSType());
        assertNull(received.getJMSReplyTo());
        assertFalse(received.getPropertyNames().hasMoreElements());
    }

    @Test
    void emptyAndAbsentBodiesStayApart() throws Exception {
        Client client = connect();
        client.send(queue, "");
        client.send(queue, client.session().createTextMessage());
        client.send(queue, client.session().createBytesMessage());
        client.send(queue, client.session().createMapMessage());
        client.send(queue, client.session().createObjectMessage());

        MessageConsumer consumer = client.consumer(queue);
        assertEquals("", body(next(consumer)));
        assertNull(body(next(consumer)));
        assertEquals(0, ((BytesMessage) next(consumer)).getBodyLength());
        assertFalse(((MapMessage) next(consumer)).getMapNames().hasMoreElements());
        assertNull(((ObjectMessage) next(consumer)).getObject());
    }

    @Test
    void halfOfASurrogatePairSurvivesInABody() throws Exception {
        Client client = connect();
        String cut = "cut " + "😀".charAt(0);
        client.send(queue, cut);

        receives(client.consumer(queue), cut);
    }

    @Test
    void nestedPropertiesArrive() throws Exception {
        Client client = connect();
        Map<String, Object> nested = Map.of("sizes", List.of(1, 2L), "inner", Map.of("on", true));
        client.send(queue, client.text("body", "nested", nested));

        assertEquals(nested, next(client.consumer(queue)).getObjectProperty("nested"));
    }

    @Test
    void receivedMessageCanBeSentOn() throws Exception {
        Client client = connect();
        client.send(queue, client.text("forwarded", "hops", 1));
        Message first = next(client.consumer(queue));
        String firstId = first.getJMSMessageID();
        client.send(queue("next"), first);

        Message second = receives(client.consumer(queue("next")), "forwarded");
        assertEquals(1, second.getObjectProperty("hops"));
        assertEquals(queue("next"), second.getJMSDestination());
        assertNotEquals(firstId, second.getJMSMessageID());
    }

    private void sendEveryKind(Client client) throws JMSException {
        Session session = client.session();
        Message bare = session.createMessage();
        MapMessage map = session.createMapMessage();
        for (Map.Entry<String, Object> entry : VALUES.entrySet()) {
            bare.setObjectProperty(entry.getKey(), entry.getValue());
            map.setObject(entry.getKey(), entry.getValue());
        }
        bare.setObjectProperty("nothing", null);
        map.setBytes("bytes", BYTES);
        map.setChar("letter", '東');
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(BYTES);
        StreamMessage stream = session.createStreamMessage();
        stream.writeLong(42);
        stream.writeString(TEXT);
        Message object = session.createObjectMessage(TEXT);
        for (Message message : List.of(bare, client.text(TEXT), bytes, map, stream, object)) {
            client.send(topic, message);
        }
    }

    private static void receivesEveryKind(MessageConsumer consumer) throws JMSException {
        Message bare = next(consumer);
        assertEquals(ActiveMQMessage.class, bare.getClass());
        assertTrue(Collections.list((Enumeration<?>) bare.getPropertyNames()).contains("nothing"));
        receives(consumer, TEXT);
        BytesMessage bytes = (BytesMessage) next(consumer);
        byte[] content = new byte[(int) bytes.getBodyLength()];
        bytes.readBytes(content);
        assertArrayEquals(BYTES, content);
        MapMessage map = (MapMessage) next(consumer);
        for (Map.Entry<String, Object> entry : VALUES.entrySet()) {
            assertEquals(entry.getValue(), bare.getObjectProperty(entry.getKey()));
            assertEquals(entry.getValue(), map.getObject(entry.getKey()));
        }
        assertArrayEquals(BYTES, map.getBytes("bytes"));
        assertEquals('東', map.getChar("letter"));
        StreamMessage stream = (StreamMessage) next(consumer);
        assertEquals(42L, stream.readObject());
        assertEquals(TEXT, stream.readObject());
        assertEquals(TEXT, ((ObjectMessage) next(consumer)).getObject());
    }
}
