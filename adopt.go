package sandform

import (
	"context"
	"time"

	"github.com/sandform/sandform/convert"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/policy"
	"github.com/sandform/sandform/sandbox/docker"
	"github.com/sandform/sandform/schema"
)

// JudgeDeclared puts a configuration from Validate to its policies, as far as can be done with no runtime.
func JudgeDeclared(config *schema.Config) []plan.Check {
	return policy.JudgeDeclared(config, time.Now())
}

// Audit judges containers of the current Docker engine by the built-in policies and the cis-docker pack: those
// named, or else those that run, or with stopped all of them. It needs no configuration, and changes nothing.
func Audit(ctx context.Context, names []string, stopped bool) (*policy.Audit, error) {
	engine, err := docker.Connect(ctx, "", docker.Programs{})
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	containers, err := engine.Survey(ctx, names, stopped)
	if err != nil {
		return nil, err
	}
	return policy.JudgeContainers(containers, engine, engine.Host()), nil
}

// ConvertContainer writes a container of the current Docker engine as HCL. It changes nothing.
func ConvertContainer(ctx context.Context, name string) (convert.Result, error) {
	engine, err := docker.Connect(ctx, "", docker.Programs{})
	if err != nil {
		return convert.Result{}, err
	}
	defer engine.Close()
	containers, err := engine.Survey(ctx, []string{name}, true)
	if err != nil {
		return convert.Result{}, err
	}
	image, _, err := engine.LookupImage(ctx, containers[0].Spec.ImageID)
	return convert.Container(containers[0], image.Config), err
}
