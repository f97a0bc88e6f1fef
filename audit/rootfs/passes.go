package rootfs

import (
	"context"
	"fmt"
	"time"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

// Scanner runs one scan in a sandbox. With an error, its report holds what it had found by then.
type Scanner func(context.Context, scan.Request) (scan.Report, error)

// Scan takes a snapshot of a running sandbox. It scans again where the first report shows folders that must be read whole.
func (v *View) Scan(ctx context.Context, spec *schema.Sandbox, created time.Time, run Scanner) (snapshot audit.Snapshot, err error) {
	request := scan.Request{Ignore: audit.IgnorePatterns(spec), Since: created}
	if spec.Health != nil {
		request.Health = spec.Health.Command
	}
	for pass, whole := 0, v.Whole; pass == 0 || pass == 1 && whole != nil; pass++ {
		for _, top := range whole {
			request.Whole = append(request.Whole, scan.Text(top))
		}
		limited, cancel := context.WithTimeoutCause(ctx, scan.TimeLimit, fmt.Errorf("the scan took longer than %s", scan.TimeLimit))
		report, err := run(limited, request)
		cancel()
		if err != nil && (ctx.Err() != nil || len(report.Entries) == 0) {
			return audit.Snapshot{}, err
		} else if err != nil { // processes and ports come before files, so it has those
			report.Gaps = append(report.Gaps, audit.FileGap("/", err.Error()))
		}
		snapshot, whole = v.Snapshot(report)
	}
	return snapshot, nil
}
