package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/docker/api/types/volume"
	"github.com/gofrs/flock"

	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/state"
)

// The lock is a set of claims, each an empty volume. A process makes its claim
// and then looks for others, so of two that race at least one sees the other.
// The holder keeps making new claims; one that the engine's clock says is older
// than leaseTerm is dead. So is one whose lock file, on this machine, is free.
const (
	leaseTerm    = 20 * time.Second
	leaseRenewal = 4 * time.Second
	// lastRequests is how long a dead holder's requests get to finish in the engine.
	lastRequests = time.Second
)

type lease struct {
	engine *Engine
	id     string
	labels map[string]string
	file   *flock.Flock // nil where there is no cache folder
	claims []string     // the newest two, so that a listing never misses both
	count  int

	lost, release, released chan struct{}
}

// TryLock implements state.Locker.
func (e *Engine) TryLock(ctx context.Context, holder state.Holder) (state.Lease, error) {
	for attempt := 0; ; attempt++ {
		l := &lease{
			engine: e, id: nonce(), labels: e.labels("", roleLock),
			lost: make(chan struct{}), release: make(chan struct{}), released: make(chan struct{}),
		}
		description, err := json.Marshal(holder)
		if err != nil {
			return nil, err
		}
		l.labels[labelHolder] = string(description)
		err = l.acquire(context.WithoutCancel(ctx))
		if err == nil {
			go l.renew(context.WithoutCancel(ctx))
			return l, nil
		}
		_ = l.withdraw(context.WithoutCancel(ctx)) // if this fails, the claim dies of age

		// Two that have only just begun may each have seen the other.
		locked, held := errors.AsType[*state.LockedError](err)
		if !held || attempt == 5 || holder.Since.Sub(locked.Holder.Since).Abs() > 2*time.Second {
			return nil, err
		}
		time.Sleep(rand.N(40 * time.Millisecond << min(attempt, 2)))
	}
}

func lockFile(id string) string {
	cache, err := userdir.Cache()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "locks", filepath.Base(id))
}

func (l *lease) acquire(ctx context.Context) error {
	if path := lockFile(l.id); path != "" && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		l.file = flock.New(path)
		if locked, _ := l.file.TryLock(); !locked {
			l.dropFile()
		}
	}
	own, err := l.claim(ctx)
	if err != nil {
		return err
	}
	claims, err := l.engine.supportVolumes(ctx, roleLock)
	if err != nil {
		return err
	}
	var dead []*volume.Volume
	for _, other := range claims {
		switch id := l.holderOf(other); {
		case id == l.id:
		case madeAt(&own).Sub(madeAt(other)) > leaseTerm || diedHere(id):
			dead = append(dead, other)
		default:
			locked := &state.LockedError{Expiry: leaseTerm}
			_ = json.Unmarshal([]byte(other.Labels[labelHolder]), &locked.Holder) // the lock holds even if it cannot say whose it is
			return locked
		}
	}
	if len(dead) > 0 {
		time.Sleep(lastRequests)
	}
	for _, other := range dead {
		if err := l.engine.removeVolume(ctx, other.Name); err != nil {
			return err
		}
		os.Remove(lockFile(l.holderOf(other)))
	}
	return nil
}

func (l *lease) holderOf(claim *volume.Volume) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(claim.Name, l.engine.supportName("", roleLock, "")+"-"), "-")
	return id
}

func madeAt(v *volume.Volume) time.Time {
	at, _ := time.Parse(time.RFC3339, v.CreatedAt)
	return at
}

func diedHere(id string) bool {
	file := flock.New(lockFile(id), flock.SetFlag(os.O_RDONLY))
	defer file.Close()
	free, err := file.TryRLock()
	return err == nil && free
}

func (l *lease) claim(ctx context.Context) (volume.Volume, error) {
	l.count++
	name := l.engine.supportName("", roleLock, fmt.Sprintf("%s-%d", l.id, l.count))
	l.claims = append(l.claims, name)
	return l.engine.client.VolumeCreate(ctx, volume.CreateOptions{Name: name, Labels: l.labels})
}

func (l *lease) renew(ctx context.Context) {
	defer close(l.released)
	// The wall clock, since the monotonic one stands still while a laptop sleeps.
	renewed := time.Now().Round(0)
	for {
		select {
		case <-l.release:
			return
		case <-time.After(leaseRenewal):
		}
		asked := time.Now().Round(0)
		inTime, cancel := context.WithTimeout(ctx, leaseTerm-leaseRenewal-asked.Sub(renewed))
		_, err := l.claim(inTime)
		for err == nil && len(l.claims) > 2 && l.engine.removeVolume(inTime, l.claims[0]) == nil {
			l.claims = l.claims[1:]
		}
		late := inTime.Err() != nil
		cancel()
		if err == nil {
			renewed = asked
		} else if late {
			close(l.lost)
			return
		}
	}
}

func (l *lease) Lost() <-chan struct{} { return l.lost }

func (l *lease) Release(ctx context.Context) error {
	close(l.release)
	<-l.released
	return l.withdraw(ctx)
}

func (l *lease) withdraw(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTerm)
	defer cancel()
	for _, name := range l.claims {
		err = errors.Join(err, l.engine.removeVolume(ctx, name))
	}
	if err == nil { // otherwise the file stays, to show this machine that the claim is dead
		l.dropFile()
	}
	return err
}

func (l *lease) dropFile() {
	if l.file != nil {
		os.Remove(l.file.Path())
		l.file.Close()
		l.file = nil
	}
}
