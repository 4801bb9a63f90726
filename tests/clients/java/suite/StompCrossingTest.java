package suite;

import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Stomp.to;
import static org.apache.activemq.ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.ObjectMapper;
import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import fixture.RestanteOnly;
import fixture.Stomp;
import java.util.Map;
import javax.jms.BytesMessage;
import javax.jms.DeliveryMode;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Messages between JMS and STOMP applications. */
class StompCrossingTest extends BrokerTest {
    private static final byte[] BYTES = {0, 1, -1, 10, 0};

    @Test
    void jmsHeadersAndPropertiesBecomeStompHeaders() throws Exception {
        Client client = connect();
        Message sent = client.text("naïve 東京", "note", "a:b\nKöln");
        sent.setLongProperty("count", 7);
        sent.setDoubleProperty("price", 2.5);
        sent.setBooleanProperty("urgent", true);
        sent.setJMSCorrelationID("c-1");
        sent.setJMSType("order");
        sent.setJMSReplyTo(new ActiveMQTopic("replies"));
        client.session().createProducer(queue).send(sent, DeliveryMode.PERSISTENT, 8, 3_600_000);

        Stomp.Frame frame = nextOverStomp();
        assertEquals("naïve 東京", frame.text());
        assertNull(frame.header("content-length"));
        assertEquals(sent.getJMSMessageID(), frame.header("message-id"));
        Map.of("note", "a:b\nKöln", "count", "7", "price", "2.5", "urgent", "true",
            "correlation-id", "c-1", "type", "order", "reply-to", "/topic/replies",
            "priority", "8", "persistent", "true", "expires", "" + sent.getJMSExpiration())
            .forEach((name, value) -> assertEquals(value, frame.header(name), name));
    }

    @Test
    void stompHeadersBecomeJmsHeadersAndProperties() throws Exception {
        long expiration = System.currentTimeMillis() + 3_600_000;
        stomp().send("naïve 東京", to(queue), "note:a:b\nKöln", "count:7", "correlation-id:c-1",
            "type:order", "reply-to:/topic/replies", "priority:8", "persistent:true",
            "expires:" + expiration, "JMSXGroupID:group");

        Message message = receives(connect().consumer(queue), "naïve 東京");
        assertEquals("a:b\nKöln", message.getObjectProperty("note"));
        assertEquals("7", message.getObjectProperty("count"));
        assertEquals("group", message.getObjectProperty("JMSXGroupID"));
        assertEquals("c-1", message.getJMSCorrelationID());
        assertEquals("order", message.getJMSType());
        assertEquals(new ActiveMQTopic("replies"), message.getJMSReplyTo());
        assertEquals(8, message.getJMSPriority());
        assertEquals(DeliveryMode.PERSISTENT, message.getJMSDeliveryMode());
        assertEquals(expiration, message.getJMSExpiration());
        assertTrue(message.getJMSMessageID().startsWith("ID:"));
    }

    @Test
    void stompMessagesAreAcknowledgedOneByOneOverJms() throws Exception {
        Stomp sender = stomp();
        for (String body : numbers(1, 3)) {
            sender.send(body, to(queue));
        }
        try (Client client = connect().in(INDIVIDUAL_ACKNOWLEDGE)) {
            receives(client.consumer(queue), numbers(1, 3)).get(1).acknowledge();
        }

        receivesOnly(connect().consumer(queue), "1", "3");
    }

    @Test
    void stompBodyWithALengthBecomesABytesMessage() throws Exception {
        stomp().send(BYTES, to(queue), "content-length:" + BYTES.length);

        BytesMessage message = (BytesMessage) next(connect().consumer(queue));
        byte[] content = new byte[(int) message.getBodyLength()];
        message.readBytes(content);
        assertArrayEquals(BYTES, content);
        assertEquals(DeliveryMode.NON_PERSISTENT, message.getJMSDeliveryMode());
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void jmsBodiesReachStompPlain(boolean compressed) throws Exception {
        Client client = connect("jms.useCompression=" + compressed);
        BytesMessage bytes = client.session().createBytesMessage();
        bytes.writeBytes(BYTES);
        client.send(queue, bytes);
        client.send(queue, "text ".repeat(1000));

        Stomp subscriber = stomp();
        subscriber.request("SUBSCRIBE", "id:1", to(queue));
        assertArrayEquals(BYTES, subscriber.next().body());
        assertEquals("text ".repeat(1000), subscriber.next().text());
    }

    @Test
    @DiffersFromActiveMq("passes the bytes on, and the Java client cannot read them")
    void emojiFromStompReachJms() throws Exception {
        stomp().send("smile 😀", to(queue), "correlation-id:😀");

        Message message = receives(connect().consumer(queue), "smile 😀");
        assertEquals("😀", message.getJMSCorrelationID());
    }

    @Test
    @DiffersFromActiveMq("passes on Java's bytes, which are not UTF-8")
    void emojiFromJmsReachStomp() throws Exception {
        Client client = connect();
        client.send(queue, client.text("smile 😀 \0", "mood", "😀"));

        Stomp.Frame frame = nextOverStomp();
        assertEquals("smile 😀 \0", frame.text());
        assertEquals("😀", frame.header("mood"));
    }

    @Test
    void emojiInASelectorMatchAcrossProtocols() throws Exception {
        MessageConsumer consumer = connect().consumer(topic, "mood = '😀'");
        Stomp sender = stomp();
        sender.send("sad", to(topic), "mood:😢");
        sender.send("glad", to(topic), "mood:😀");

        receivesOnly(consumer, "glad");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    @DiffersFromActiveMq("sends an empty body")
    void mapReachesStompAsJson(boolean compressed) throws Exception {
        Map<String, Object> entries =
            Map.of("name", "\"Zoë\" 😀", "count", 7, "price", 2.5, "urgent", true);
        Client client = connect("jms.useCompression=" + compressed);
        MapMessage map = client.session().createMapMessage();
        for (Map.Entry<String, Object> entry : entries.entrySet()) {
            map.setObject(entry.getKey(), entry.getValue());
        }
        client.send(queue, map);

        assertEquals(entries, new ObjectMapper().readValue(nextOverStomp().body(), Map.class));
    }

    @Test
    @RestanteOnly("maps from plain JSON")
    void jsonFromStompBecomesAMapOnRequest() throws Exception {
        stomp().send("{\"name\": \"Zoë\", \"count\": 7}", to(queue), "transformation:jms-map-json");

        MapMessage map = assertInstanceOf(MapMessage.class, next(connect().consumer(queue)));
        assertEquals("Zoë", map.getString("name"));
        assertEquals(7, map.getLong("count"));
    }

    @Test
    void onlyAStompSelectorReadsHeadersAsNumbers() throws Exception {
        MessageConsumer jms = connect().consumer(topic, "size > 5");
        Stomp client = stomp();
        client.request("SUBSCRIBE", "id:1", to(topic), "selector:size > 5");
        client.send("small", to(topic), "size:3");
        client.send("large", to(topic), "size:10");

        assertEquals("large", client.next().text());
        receivesNothing(jms);
    }

    private Stomp.Frame nextOverStomp() throws Exception {
        Stomp subscriber = stomp();
        subscriber.request("SUBSCRIBE", "id:1", to(queue));
        return subscriber.next();
    }
}
