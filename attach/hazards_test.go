package attach_test

import (
	"testing"

	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func cluster() hazards.Cluster {
	api := fakeapi.New()
	return hazards.Cluster{Admin: api.Client(), Subject: api.Client()}
}

func TestAttacherHazards(t *testing.T) { hazards.Attacher(t, cluster()) }

func TestControllerHazards(t *testing.T) { hazards.Controller(t, cluster()) }

func TestOperatorHazards(t *testing.T) { hazards.Operator(t, cluster()) }

func TestForkHazards(t *testing.T) { hazards.Fork(t, cluster()) }
