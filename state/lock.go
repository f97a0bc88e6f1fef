package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/user"
	"time"
)

// Locker is a site's lock. A holder that dies must lose it without anybody's help.
type Locker interface {
	// TryLock takes the lock, or returns a *LockedError.
	TryLock(ctx context.Context, holder Holder) (Lease, error)
}

// Lease is a lock that is held.
type Lease interface {
	// Lost is closed if the lock is lost before it is released.
	Lost() <-chan struct{}
	Release(ctx context.Context) error
}

// Holder says who has a lock.
type Holder struct {
	Who       string    `json:"who"` // user@machine
	PID       int       `json:"pid"`
	Operation string    `json:"operation"`
	Since     time.Time `json:"since"`
}

// Who returns the user and the machine of this process.
func Who() string {
	name := os.Getenv("USER")
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	machine, _ := os.Hostname()
	return cmp.Or(name, fmt.Sprint(os.Getuid())) + "@" + machine
}

// LockedError means that somebody else has the lock.
type LockedError struct {
	Holder Holder
	// Expiry is how soon the lock frees itself if its holder has died.
	Expiry time.Duration
}

func (e *LockedError) Error() string {
	text := fmt.Sprintf("the project is locked by %s (process %d), whose %s began at %s; wait for it with -lock-timeout=5m",
		e.Holder.Who, e.Holder.PID, e.Holder.Operation, e.Holder.Since.Format(time.RFC3339))
	if e.Holder.Who == "" {
		text = "the project is locked by another process; wait for it with -lock-timeout=5m"
	}
	if e.Expiry > 0 {
		text += fmt.Sprintf(". If that process has died, the lock frees itself within %s", e.Expiry)
	}
	return text
}

// ErrLockLost is why work stops when its lease is lost.
var ErrLockLost = errors.New("the project's lock was lost, as this process could not renew it in time")

// Lock takes the lock for an operation, waiting up to timeout. It calls waiting once if it has to wait.
func Lock(ctx context.Context, locker Locker, operation string, timeout time.Duration, waiting func(Holder)) (Lease, error) {
	deadline, told := time.Now().Add(timeout), false
	for {
		lease, err := locker.TryLock(ctx, Holder{Who: Who(), PID: os.Getpid(), Operation: operation, Since: time.Now().Truncate(time.Second)})
		locked, held := errors.AsType[*LockedError](err)
		if !held || time.Now().After(deadline) {
			return lease, err
		}
		if !told {
			waiting(locked.Holder)
			told = true
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100*time.Millisecond + rand.N(200*time.Millisecond)):
		}
	}
}
