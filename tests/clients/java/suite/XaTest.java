package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.partition;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Expect.shares;
import static java.nio.charset.StandardCharsets.UTF_8;
import static javax.transaction.xa.XAResource.TMENDRSCAN;
import static javax.transaction.xa.XAResource.TMJOIN;
import static javax.transaction.xa.XAResource.TMNOFLAGS;
import static javax.transaction.xa.XAResource.TMRESUME;
import static javax.transaction.xa.XAResource.TMSTARTRSCAN;
import static javax.transaction.xa.XAResource.TMSUCCESS;
import static javax.transaction.xa.XAResource.TMSUSPEND;
import static javax.transaction.xa.XAResource.XA_OK;
import static javax.transaction.xa.XAResource.XA_RDONLY;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import java.util.List;
import javax.jms.MessageConsumer;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.XATransactionId;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Two-phase commit, driven as a transaction manager drives it. */
class XaTest extends BrokerTest {
    private final Xid xid = xid("first");

    @Test
    void twoPhaseCommitAppliesSendsAndReceivesTogether() throws Exception {
        connect().send(queue, "order");
        MessageConsumer invoices = connect().consumer(queue("invoices"));
        Branch branch = new Branch();
        branch.turnOrderIntoInvoice();
        assertEquals(XA_OK, branch.resource.prepare(xid));
        receivesNothing(invoices);

        branch.resource.commit(xid, false);
        branch.connection.close();
        receivesOnly(invoices, "invoice");
        receivesNothing(connect().consumer(queue));
    }

    @Test
    void onePhaseCommitNeedsNoPrepare() throws Exception {
        Branch branch = new Branch();
        branch.send(xid, TMNOFLAGS, "direct");
        branch.resource.commit(xid, true);

        receivesOnly(connect().consumer(queue), "direct");
    }

    @Test
    void rollbackAfterPrepareUndoesSendsAndReceives() throws Exception {
        connect().send(queue, "order");
        Branch branch = new Branch();
        branch.turnOrderIntoInvoice();
        branch.resource.prepare(xid);
        branch.resource.rollback(xid);
        branch.connection.close();

        receivesOnly(connect().consumer(queue), "order");
        receivesNothing(connect().consumer(queue("invoices")));
    }

    @Test
    void emptyBranchIsReadOnly() throws Exception {
        XAResource resource = new Branch().resource;
        resource.start(xid, TMNOFLAGS);
        resource.end(xid, TMSUCCESS);

        assertEquals(XA_RDONLY, resource.prepare(xid));
    }

    @Test
    void unknownBranchIsReportedAsSuch() throws Exception {
        XAResource resource = new Branch().resource;

        assertUnknown(() -> resource.commit(xid, false));
        assertUnknown(() -> resource.rollback(xid));
    }

    @Test
    @DiffersFromActiveMq("answers XAER_RMFAIL")
    void unknownBranchCannotBePrepared() throws Exception {
        XAResource resource = new Branch().resource;

        assertUnknown(() -> resource.prepare(xid));
    }

    @Test
    void secondConnectionJoinsTheBranch() throws Exception {
        Branch first = new Branch();
        Branch second = new Branch();
        assertTrue(first.resource.isSameRM(second.resource));
        first.send(xid, TMNOFLAGS, "1");
        second.send(xid, TMJOIN, "2");
        first.resource.prepare(xid);
        first.resource.commit(xid, false);

        receivesOnly(connect().consumer(queue), "1", "2");
    }

    @Test
    void suspendedBranchResumes() throws Exception {
        Branch branch = new Branch();
        branch.resource.start(xid, TMNOFLAGS);
        branch.session.createProducer(queue).send(branch.session.createTextMessage("2"));
        branch.resource.end(xid, TMSUSPEND);
        branch.send(xid("between"), TMNOFLAGS, "1");
        branch.resource.commit(xid("between"), true);
        branch.send(xid, TMRESUME, "3");
        branch.resource.commit(xid, true);

        partition(numbers(1, 3), shares(3, connect().consumer(queue)));
    }

    @Test
    void preparedBranchOutlivesItsConnectionAndAnUnpreparedOneDoesNot() throws Exception {
        useOwnBroker();
        Branch branch = new Branch();
        branch.send(xid, TMNOFLAGS, "prepared");
        branch.resource.prepare(xid);
        branch.send(xid("open"), TMNOFLAGS, "unprepared");
        branch.connection.close();

        Branch manager = new Branch();
        assertEquals(List.of(xid), manager.inDoubt());
        manager.resource.commit(xid, false);
        receivesOnly(connect().consumer(queue), "prepared");
    }

    @Test
    void preparedBranchIsCommittedAfterCrashes() throws Exception {
        Branch manager = prepareAndCrash();
        manager.resource.commit(xid, false);
        broker().crashAndRestart();

        assertEquals(List.of(), new Branch().inDoubt());
        receivesOnly(connect().consumer(queue("invoices")), "invoice");
        receivesNothing(connect().consumer(queue));
    }

    @Test
    void preparedBranchIsRolledBackAfterCrashes() throws Exception {
        Branch manager = prepareAndCrash();
        MessageConsumer orders = connect().consumer(queue);
        manager.resource.rollback(xid);

        assertEquals(List.of(), manager.inDoubt());
        receivesOnly(orders, "order");
        receivesNothing(connect().consumer(queue("invoices")));
    }

    @Test
    void durablesPreparedAcknowledgementBlocksNothingAndSurvivesACrash() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().send(topic, "in doubt", "behind it");
        Branch branch = new Branch(broker().url(), clientId);
        branch.resource.start(xid, TMNOFLAGS);
        receives(branch.session.createDurableSubscriber(topic, "audit"), "in doubt");
        branch.resource.end(xid, TMSUCCESS);
        branch.resource.prepare(xid);
        broker().crashAndRestart();

        try (Client client = connectAs(clientId)) {
            receivesOnly(client.durable(topic, "audit"), "behind it");
        }
        new Branch().resource.rollback(xid);
        receivesOnly(connectAs(clientId).durable(topic, "audit"), "in doubt");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void failoverClientFinishesItsBranchAfterACrash(boolean prepared) throws Exception {
        useOwnBroker();
        Branch branch = new Branch(failover(broker().url()), null);
        branch.send(xid, TMNOFLAGS, "once");
        if (prepared) {
            branch.resource.prepare(xid);
        }
        broker().crashAndRestart();
        if (!prepared) {
            assertEquals(XA_OK, branch.resource.prepare(xid));
        }
        branch.resource.commit(xid, false);

        receivesOnly(connect().consumer(queue), "once");
    }

    @Test
    void forgottenBranchIsNoLongerInDoubt() throws Exception {
        useOwnBroker();
        Branch branch = new Branch();
        branch.send(xid, TMNOFLAGS, "forgotten");
        branch.resource.prepare(xid);
        branch.resource.forget(xid);

        assertEquals(List.of(), branch.inDoubt());
        receivesNothing(connect().consumer(queue));
    }

    /** Leaves the branch in doubt, and checks that neither of its messages is on offer. */
    private Branch prepareAndCrash() throws Exception {
        useOwnBroker();
        connect().send(queue, "order");
        Branch branch = new Branch();
        branch.turnOrderIntoInvoice();
        branch.resource.prepare(xid);
        broker().crashAndRestart();
        broker().stopAndRestart();

        try (Client client = connect()) {
            receivesNothing(client.consumer(queue("*")));
        }
        Branch manager = new Branch();
        assertEquals(List.of(xid), manager.inDoubt());
        return manager;
    }

    private static void assertUnknown(Executable request) {
        assertEquals(XAException.XAER_NOTA, assertThrows(XAException.class, request).errorCode);
    }

    private Xid xid(String branch) {
        XATransactionId id = new XATransactionId();
        id.setFormatId(4660);
        id.setGlobalTransactionId((unique + "\0é").getBytes(UTF_8));
        id.setBranchQualifier(branch.getBytes(UTF_8));
        return id;
    }

    /** An XA connection with one session. */
    private final class Branch {
        final XAConnection connection;
        final XASession session;
        final XAResource resource;

        Branch() throws Exception {
            this(broker().url(), null);
        }

        Branch(String url, String id) throws Exception {
            connection = (XAConnection)
                connect(new ActiveMQXAConnectionFactory(url), id).connection;
            session = connection.createXASession();
            resource = session.getXAResource();
        }

        void send(Xid within, int flags, String text) throws Exception {
            resource.start(within, flags);
            session.createProducer(queue).send(session.createTextMessage(text));
            resource.end(within, TMSUCCESS);
        }

        void turnOrderIntoInvoice() throws Exception {
            resource.start(xid, TMNOFLAGS);
            receives(session.createConsumer(queue), "order");
            session.createProducer(queue("invoices")).send(session.createTextMessage("invoice"));
            resource.end(xid, TMSUCCESS);
        }

        List<Xid> inDoubt() throws XAException {
            return List.of(resource.recover(TMSTARTRSCAN | TMENDRSCAN));
        }
    }
}
