package kube

import (
	"bytes"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/state"
)

// connect reaches the cluster of scripts/with-cluster. Sandboxes are tested through the command, in testdata/kubernetes.
func connect(t *testing.T, project, namespace string) *cluster {
	t.Setenv("KUBECONFIG", enginetest.RequireCluster(t))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	runtime, err := Connect(t.Context(), project, "", namespace, Tools{})
	must(t, err)
	t.Cleanup(func() { runtime.Close() })
	return runtime.(*cluster)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKubernetesIdentity(t *testing.T) {
	identity := func(project, namespace string) string {
		id, err := connect(t, project, namespace).Identity(t.Context())
		must(t, err)
		return id
	}
	if implied := identity("a", ""); implied != identity("b", "default") || implied == identity("a", "kube-public") {
		t.Error("it does not follow the namespace")
	}
}

func TestKubernetesRecordsAndGate(t *testing.T) {
	c, ctx := connect(t, "p"+nonce(), ""), t.Context()
	large := make([]byte, 2*partSize+1)
	_, _ = rand.Read(large)
	must(t, c.WriteGate(ctx, []byte("gate")))
	for serial, record := range [][]byte{[]byte("first"), large, []byte("third")} {
		must(t, c.WriteRecord(ctx, serial+8, record))
		if read, err := c.ReadRecord(ctx); err != nil || !bytes.Equal(read, record) {
			t.Fatalf("record %d has %d bytes: %v", serial, len(read), err)
		}
	}
	if kept, err := list[header](ctx, c, configMaps, c.ours(roleRecord)); len(kept) != 3+1 {
		t.Errorf("%d parts are kept: %v", len(kept), err)
	}
	must(t, c.DeleteRecords(ctx))
	must(t, c.Sweep(ctx))
	record, err := c.ReadRecord(ctx)
	gate, gateErr := c.ReadGate(ctx)
	if must(t, errors.Join(err, gateErr)); record != nil || string(gate) != "gate" {
		t.Errorf("the record is %q, and the gate %q", record, gate)
	}
	must(t, c.WriteGate(ctx, nil))
	if gate, err := c.ReadGate(ctx); gate != nil || err != nil {
		t.Errorf("the gate is still %q: %v", gate, err)
	}
}

func TestKubernetesSparesANamesake(t *testing.T) {
	c, ctx := connect(t, "p"+nonce(), ""), t.Context()
	object := c.header(configMaps, roleGate, c.supportName(roleGate, ""))
	first, err := c.apply(ctx, object)
	must(t, errors.Join(err, c.remove(ctx, configMaps, idOf(first.Metadata))))
	second, err := c.apply(ctx, object)
	must(t, errors.Join(err, c.remove(ctx, configMaps, idOf(first.Metadata))))
	kept, err := get[header](ctx, c, configMaps, object.Metadata.Name)
	if kept.Metadata.UID != second.Metadata.UID || second.Metadata.UID == first.Metadata.UID {
		t.Errorf("of %s and %s, %q is left: %v", first.Metadata.UID, second.Metadata.UID, kept.Metadata.UID, err)
	}
}

func TestKubernetesLock(t *testing.T) {
	c, ctx := connect(t, "p"+nonce(), ""), t.Context()
	const racers = 6
	results := make(chan state.Lease)
	for range racers {
		go func() {
			lease, err := c.TryLock(ctx, state.Holder{Operation: "race"})
			if locked, held := errors.AsType[*state.LockedError](err); err != nil && (!held || locked.Holder.Operation != "race") {
				t.Error(err)
			}
			results <- lease
		}()
	}
	var won []state.Lease
	for range racers {
		if lease := <-results; lease != nil {
			won = append(won, lease)
		}
	}
	if len(won) != 1 {
		t.Fatalf("%d have the lock", len(won))
	}

	// A holder that has not renewed it for a term loses it, learns so, and leaves its successor's alone.
	stale := specified[leaseSpec]{header: c.header(leases, roleLock, c.supportName(roleLock, "")), Spec: leaseSpec{HolderIdentity: "elsewhere"}}
	stale.Spec.RenewTime.Time, stale.Spec.LeaseDurationSeconds = time.Now().Add(-2*leaseTerm), 3600
	must(t, c.merge(ctx, stale))
	if held, err := c.Locked(ctx); !held {
		t.Errorf("the holder's own term does not count: %v", err)
	}
	stale.Spec.LeaseDurationSeconds = 1
	must(t, c.merge(ctx, stale))
	next, err := c.TryLock(ctx, state.Holder{})
	must(t, err)
	select {
	case <-won[0].Lost():
	case <-time.After(leaseTerm):
		t.Error("the first holder was not told")
	}
	must(t, won[0].Release(ctx))
	if held, err := c.Locked(ctx); !held {
		t.Errorf("the second holder lost it: %v", err)
	}
	must(t, next.Release(ctx))
	if held, err := c.Locked(ctx); held || err != nil {
		t.Errorf("it is still held: %v", err)
	}
}
