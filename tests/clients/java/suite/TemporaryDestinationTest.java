package suite;

import static fixture.Expect.eventually;
import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static fixture.Stomp.to;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Relay;
import fixture.Stomp;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.TemporaryQueue;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.command.ActiveMQTempQueue;
import org.junit.jupiter.api.Test;

/** Temporary queues and topics, and request/reply over them. */
class TemporaryDestinationTest extends BrokerTest {
    /** With advisories the client itself refuses to send to a temporary that is gone. */
    private static final String NO_ADVISORIES = "jms.watchTopicAdvisories=false";

    @Test
    void responderAnswersEachRequestOnItsNewTemporary() throws Exception {
        Client responder = connect();
        MessageConsumer requests = responder.consumer(queue);
        Client requester = connect();

        for (int round = 0; round < 20; round++) {
            Destination replyTo = round % 2 == 0
                ? requester.session().createTemporaryQueue()
                : requester.session().createTemporaryTopic();
            MessageConsumer replies = request(requester, replyTo);
            responder.send(next(requests).getJMSReplyTo(), "reply " + round);
            assertEquals(replyTo, receives(replies, "reply " + round).getJMSDestination());
        }
    }

    @Test
    void responderThatConnectsLaterKnowsTheTemporary() throws Exception {
        Client requester = connect();
        MessageConsumer replies = request(requester, requester.session().createTemporaryQueue());

        Client responder = connect();
        responder.send(next(responder.consumer(queue)).getJMSReplyTo(), "reply");
        receives(replies, "reply");
    }

    @Test
    void temporaryQueueHoldsMessagesUntilItHasAConsumer() throws Exception {
        Client client = connect();
        TemporaryQueue temporary = client.session().createTemporaryQueue();
        client.send(temporary, numbers(1, 3));

        receivesOnly(client.consumer(temporary), numbers(1, 3));
    }

    @Test
    void deletedTemporaryRefusesMessages() throws Exception {
        TemporaryQueue temporary = connect().session().createTemporaryQueue();
        Client sender = connect(NO_ADVISORIES);
        sender.send(temporary, "in time");
        temporary.delete();

        assertThrows(JMSException.class, () -> sender.send(temporary, "too late"));
    }

    @Test
    void othersLearnThatATemporaryEndedWithItsConnection() throws Exception {
        Relay relay = relay();
        ActiveMQConnection watcher = connect().connection;
        ActiveMQTempQueue temporary = (ActiveMQTempQueue)
            connect(factoryFor(relay.url()), null).session().createTemporaryQueue();
        eventually("it is announced", () -> !watcher.isDeleted(temporary));
        relay.dropClients();

        eventually("its end is announced", () -> watcher.isDeleted(temporary));
    }

    @Test
    void temporaryDoesNotSurviveARestart() throws Exception {
        useOwnBroker();
        Client owner = connect();
        TemporaryQueue temporary = owner.session().createTemporaryQueue();
        owner.send(temporary, "lost");
        broker().crashAndRestart();

        Client sender = connect(NO_ADVISORIES);
        assertThrows(JMSException.class, () -> sender.send(temporary, "too late"));
    }

    @Test
    void stompAnswersAJmsRequest() throws Exception {
        Stomp responder = stomp();
        responder.request("SUBSCRIBE", "id:1", to(queue));
        Client requester = connect();
        MessageConsumer replies = request(requester, requester.session().createTemporaryQueue());

        responder.send("reply", "destination:" + responder.next().header("reply-to"));
        receives(replies, "reply");
    }

    @Test
    void jmsAnswersAStompRequest() throws Exception {
        Client responder = connect();
        MessageConsumer requests = responder.consumer(queue);
        Stomp requester = stomp();
        requester.request("SUBSCRIBE", "id:1", "destination:/temp-queue/replies");
        requester.send("request", to(queue), "reply-to:/temp-queue/replies");

        responder.send(next(requests).getJMSReplyTo(), "reply");
        Stomp.Frame reply = requester.next();
        assertEquals("reply", reply.text());
        assertEquals("/temp-queue/replies", reply.header("destination"));
    }

    private MessageConsumer request(Client requester, Destination replyTo) throws JMSException {
        MessageConsumer replies = requester.consumer(replyTo);
        Message request = requester.text("request");
        request.setJMSReplyTo(replyTo);
        requester.send(queue, request);
        return replies;
    }
}
