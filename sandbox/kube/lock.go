package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/state"
)

// The lock is a Lease. It is free once the server's clock says that it has not been
// renewed for a term, or once its holder's lock file, on this machine, is free.
const (
	leaseTerm    = 20 * time.Second
	leaseRenewal = 4 * time.Second
	// lastRequests is how long a dead holder's requests get to finish in the server.
	lastRequests = 300 * time.Millisecond
)

type leaseSpec struct {
	HolderIdentity       string           `json:"holderIdentity"`
	LeaseDurationSeconds int              `json:"leaseDurationSeconds"`
	AcquireTime          metav1.MicroTime `json:"acquireTime,omitzero"`
	RenewTime            metav1.MicroTime `json:"renewTime"`
	LeaseTransitions     int              `json:"leaseTransitions"`
}

// term is the holder's own, which another version of Sandform may choose differently.
func (s leaseSpec) term() time.Duration { return time.Duration(s.LeaseDurationSeconds) * time.Second }

type lease struct {
	cluster *cluster
	object  specified[leaseSpec]
	file    *flock.Flock

	lost, release, released chan struct{}
}

// holding returns the Lease, if there is one, and whether somebody has it.
func (c *cluster) holding(ctx context.Context) (found specified[leaseSpec], held bool, err error) {
	if found, err = get[specified[leaseSpec]](ctx, c, leases, c.supportName(roleLock, "")); err != nil {
		return found, false, unlessGone(err)
	}
	file := flock.New(lockFile(found.Spec.HolderIdentity), flock.SetFlag(os.O_RDONLY))
	defer file.Close()
	diedHere, _ := file.TryRLock()
	return found, found.Spec.HolderIdentity != "" && !diedHere && c.now().Sub(found.Spec.RenewTime.Time) < found.Spec.term(), nil
}

func lockFile(id string) string {
	cache, err := userdir.Cache()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "locks", "lease-"+filepath.Base(id))
}

// Locked implements sandbox.LockReader.
func (c *cluster) Locked(ctx context.Context) (bool, error) {
	_, held, err := c.holding(ctx)
	return held, err
}

func (c *cluster) TryLock(ctx context.Context, holder state.Holder) (state.Lease, error) {
	l := &lease{cluster: c, lost: make(chan struct{}), release: make(chan struct{}), released: make(chan struct{})}
	l.object.header = c.header(leases, roleLock, c.supportName(roleLock, ""))
	l.object.Spec = leaseSpec{HolderIdentity: nonce(), LeaseDurationSeconds: int(leaseTerm.Seconds())}
	description, _ := json.Marshal(holder) // plain data
	l.object.Metadata.Annotations[noteHolder] = string(description)

	l.file = flock.New(lockFile(l.object.Spec.HolderIdentity))
	if os.MkdirAll(filepath.Dir(l.file.Path()), 0o700) == nil {
		_, _ = l.file.TryLock() // without it, a dead holder's lease takes a term to lapse
	}
	lasting := context.WithoutCancel(ctx)
	err := l.acquire(lasting)
	for attempt := 1; attempt < attempts && lostRace(err); attempt++ {
		err = l.acquire(lasting)
	}
	if err != nil {
		l.dropFile()
		return nil, err
	}
	go l.renew(lasting)
	return l, nil
}

func lostRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

func (l *lease) acquire(ctx context.Context) error {
	found, held, err := l.cluster.holding(ctx)
	if err != nil {
		return err
	}
	if held {
		locked := &state.LockedError{Expiry: found.Spec.term()}
		_ = json.Unmarshal([]byte(found.Metadata.Annotations[noteHolder]), &locked.Holder) // the lock holds even if it cannot say whose it is
		return locked
	}
	l.object.Metadata.UID, l.object.Metadata.ResourceVersion = found.Metadata.UID, found.Metadata.ResourceVersion
	if l.object.Spec.AcquireTime.Time = l.cluster.now(); found.Metadata.UID != "" {
		l.object.Spec.LeaseTransitions = found.Spec.LeaseTransitions + 1
	}
	if err := l.write(ctx); err != nil {
		return fmt.Errorf("taking the lock: %w", err)
	}
	if found.Metadata.UID != "" {
		os.Remove(lockFile(found.Spec.HolderIdentity))
		time.Sleep(lastRequests)
	}
	return nil
}

// write succeeds only if nobody else has written the Lease since it was read.
func (l *lease) write(ctx context.Context) error {
	c, m := l.cluster, &l.object.Metadata
	l.object.Spec.RenewTime.Time = c.now()
	request := c.at(c.client.Post(), leases, "")
	if m.UID != "" {
		request = c.at(c.client.Put(), leases, m.Name)
	}
	text, _ := json.Marshal(l.object) // plain data
	written, err := decode[header](ctx, request.Param("fieldManager", fieldManager).Body(text))
	if err == nil {
		m.UID, m.ResourceVersion = written.Metadata.UID, written.Metadata.ResourceVersion
	}
	return err
}

// refresh reads the Lease again, since a write whose answer was lost may have gone through.
func (l *lease) refresh(ctx context.Context) error {
	found, err := get[specified[leaseSpec]](ctx, l.cluster, leases, l.object.Metadata.Name)
	if apierrors.IsNotFound(err) || err == nil && found.Spec.HolderIdentity != l.object.Spec.HolderIdentity {
		return state.ErrLockLost
	} else if err == nil {
		l.object.Metadata.ResourceVersion = found.Metadata.ResourceVersion
	}
	return err
}

func (l *lease) renew(ctx context.Context) {
	defer close(l.released)
	// The wall clock, since the monotonic one stands still while a laptop sleeps.
	for renewed := time.Now().Round(0); ; {
		select {
		case <-l.release:
			return
		case <-time.After(leaseRenewal):
		}
		asked := time.Now().Round(0)
		inTime, cancel := context.WithTimeout(ctx, leaseTerm-leaseRenewal-asked.Sub(renewed))
		err := l.refresh(inTime)
		if err == nil {
			err = l.write(inTime)
		}
		late := inTime.Err() != nil
		cancel()
		if err == nil {
			renewed = asked
		} else if late || errors.Is(err, state.ErrLockLost) {
			close(l.lost)
			return
		}
	}
}

func (l *lease) Lost() <-chan struct{} { return l.lost }

func (l *lease) Release(ctx context.Context) error {
	close(l.release)
	<-l.released
	err := l.refresh(ctx)
	if c, m := l.cluster, l.object.Metadata; err == nil {
		options, _ := json.Marshal(metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &m.ResourceVersion}})
		_, err = decode[struct{}](ctx, c.at(c.client.Delete(), leases, m.Name).Body(options))
	}
	if err != nil && !lostRace(err) && !errors.Is(err, state.ErrLockLost) {
		return fmt.Errorf("releasing the lock: %w", err) // the file stays, to show this machine that the holder is dead
	}
	l.dropFile()
	return nil
}

func (l *lease) dropFile() {
	os.Remove(l.file.Path())
	l.file.Close()
}
