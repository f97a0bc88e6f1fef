package sandbox

import "context"

// Announcer is a Runtime that can tell when its objects may have changed. Any other has to be polled.
type Announcer interface {
	// Announce calls changed once it is listening, and then at each event that may concern the
	// project. It returns when ctx ends or the site is lost.
	Announce(ctx context.Context, changed func()) error
}

// LockReader is a Runtime that can tell whether somebody is changing the project, and leave the lock alone.
type LockReader interface {
	Locked(ctx context.Context) (bool, error)
}
