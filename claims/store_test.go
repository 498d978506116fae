package claims_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/claims/storetest"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) claims.Store { return &claims.MemoryStore{} })
}

func TestConfigMapStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) claims.Store { return configMapStore(fakeapi.New().Client()) })
}

func TestHazards(t *testing.T) {
	api := fakeapi.New()
	hazards.Claims(t, hazards.Cluster{Admin: api.Client(), Subject: api.Client()})
}

// golden is what format version 1 stores. It must never change, and every release must read it.
func golden(t require.TestingT) *corev1.ConfigMap { return goldenFile(t, "v1.json") }

func goldenFile(t require.TestingT, name string) *corev1.ConfigMap {
	var cm corev1.ConfigMap
	require.NoError(t, json.Unmarshal(fixture.Must(os.ReadFile("testdata/"+name)), &cm))
	return &cm
}

const goldenUID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"

func goldenClaims() []claims.Claim {
	return []claims.Claim{
		{
			Holder:     claims.Holder{Kind: "Pod", Namespace: "shop", Name: "db-0", UID: goldenUID},
			Node:       "node-1",
			NodeID:     "i-0a1b",
			Mode:       claims.ManyWriters,
			Attributes: map[string]string{"targetPath": "/mnt/db"},
			Acquired:   2,
		},
		{
			Holder:     claims.Holder{Kind: "Job", Name: "a"},
			NodeID:     "i-2",
			Mode:       claims.SingleWriter,
			Checkpoint: claims.Releasing,
			Acquired:   1,
			Release:    "0123456789abcdef",
		},
		{
			Holder:     claims.Holder{Kind: "Job", Name: "b"},
			NodeID:     "i-2",
			Mode:       claims.SingleNode,
			Checkpoint: claims.NodeDetached,
			Acquired:   1,
			Release:    "fedcba9876543210",
		},
		{Holder: claims.Holder{Kind: "Job", Name: "c"}, NodeID: "i-3", Mode: claims.ManyReaders, Acquired: 1},
	}
}

func plant(t *testing.T, cm *corev1.ConfigMap) kubernetes.Interface {
	client := fakeapi.New().Client()
	fixture.Must(client.CoreV1().ConfigMaps(fixture.Namespace).Create(t.Context(), cm, metav1.CreateOptions{}))
	return client
}

func TestFormatVersion1(t *testing.T) {
	want := golden(t)
	assert.Equal(t, goldenClaims(), fixture.Must(configMapStore(plant(t, want)).Get(t.Context(), "pool/disk-1")).Claims)

	client := fakeapi.New().Client()
	fixture.Must(configMapStore(client).Put(t.Context(), claims.Record{Volume: "pool/disk-1", Claims: goldenClaims()}))
	written := fixture.Get(client.CoreV1().ConfigMaps(fixture.Namespace), want.Name)
	require.NotNil(t, written)
	assert.Equal(t, want.Labels, written.Labels)
	assert.Equal(t, want.Data, written.Data)
}

func TestReadConfigMap(t *testing.T) {
	cm := golden(t)
	record, err := claims.ReadConfigMap(cm)
	require.NoError(t, err)
	assert.Equal(t, goldenClaims(), record.Claims)

	cm.Labels[claims.ConfigMapLabel] = "other.example.com"
	_, err = claims.ReadConfigMap(cm)
	require.ErrorIs(t, err, claims.ErrUnreadable)

	_, err = claims.ReadConfigMap(&corev1.ConfigMap{})
	require.ErrorContains(t, err, "lacks the label")
	_, err = claims.ReadConfigMap(nil)
	require.Error(t, err)
}

const goldenVolume = "pool/disk-1"

func goldenPublications() (held, pending claims.Publication) {
	held = claims.Publication{Volume: goldenVolume, NodeID: "i-1", AccessMode: multiNodeSingleWriter, Node: "node-1"}
	held.Holder = claims.Holder{Kind: "VolumeAttachment", Name: "csi-1", UID: goldenUID}
	pending = claims.Publication{Volume: goldenVolume, NodeID: "i-2", AccessMode: multiNodeSingleWriter, ReadOnly: true}
	return held, pending
}

// Each file is what a release's Ledger stores in format version 1. None may ever change.
func TestALedgersRecordOpensWhole(t *testing.T) {
	for _, name := range []string{"v1-ledger.json", "v1-stamps.json"} {
		synctest.Test(t, func(t *testing.T) {
			ctx := t.Context()
			want := goldenFile(t, name)
			client := plant(t, want)
			store := configMapStore(client)
			fixture.Must(store.Put(ctx, fixture.Must(store.Get(ctx, goldenVolume))))
			assert.Equal(t, want.Data, fixture.Get(client.CoreV1().ConfigMaps(fixture.Namespace), want.Name).Data)

			ledger := fixture.Must(claims.NewLedger(newBackend(store).Config, claims.Schedule{}))
			held, pending := goldenPublications()
			held.ReadOnly = true
			require.ErrorIs(t, ledger.Publish(ctx, held, noPublish), claims.ErrIncompatible)
			require.ErrorIs(t, ledger.Unpublish(ctx, goldenVolume, "i-2", noUnpublish), claims.ErrPending)
			pending.NodeID = "i-3"
			require.ErrorIs(t, ledger.Publish(ctx, pending, noPublish), claims.ErrPending)
			time.Sleep(2 * time.Minute)
			require.NoError(t, ledger.Unpublish(ctx, goldenVolume, "i-2", noUnpublish))
			require.NoError(t, ledger.Publish(ctx, pending, noPublish))
		})
	}
}

func TestWhatALedgerWrites(t *testing.T) {
	onSite(t, "v1-stamps.json", func(t *testing.T, s *site) {
		ctx := t.Context()
		s.boot("node-1", "i-1")
		d := s.driver(standby)
		d.Steer(time.Now, func() string { return "0123456789abcdef" })
		lost := errors.New("no response")
		held, pending := goldenPublications()
		held.Block = ptr.To(true)
		require.NoError(t, d.Publish(ctx, held, noPublish))
		require.ErrorIs(t, d.Publish(ctx, pending, func(context.Context) error { return lost }), lost)
		unpublish := func(context.Context, string) error { return lost }
		require.ErrorIs(t, d.Unpublish(ctx, goldenVolume, "i-3", unpublish), lost)
		s.removeNode("node-1")
		second := claims.Publication{Volume: goldenVolume, NodeID: "i-4", AccessMode: multiNodeSingleWriter}
		require.ErrorContains(t, d.Publish(ctx, second, noPublish), "has been missing")

		want := goldenFile(t, "v1-stamps.json")
		written := fixture.Get(s.admin.CoreV1().ConfigMaps(fixture.Namespace), want.Name)
		assert.Equal(t, want.Labels, written.Labels)
		assert.Equal(t, want.Data, written.Data)
		// cade13a refuses a record.json with any field that it does not know.
		assert.Equal(t, goldenFile(t, "v1-ledger.json").Data["record.json"], written.Data["record.json"])
	})
}

func TestHowManyPublicationsARecordHolds(t *testing.T) {
	memory := &claims.MemoryStore{}
	ledger := fixture.Must(claims.NewLedger(newBackend(memory).Config, claims.Schedule{}))
	require.NoError(t, ledger.Publish(t.Context(), claims.Publication{
		Volume: "v", NodeID: "n", AccessMode: multiNodeReaderOnly, ReadOnly: true,
		Holder: claims.Holder{Kind: "VolumeAttachment", Name: "csi-" + strings.Repeat("0", 64), UID: goldenUID},
		Node:   "ip-10-100-100-100.eu-west-1.compute.internal",
	}, noPublish))
	claim := fixture.Must(memory.Get(t.Context(), "v")).Claims[0]
	fits := func(count int) error {
		record := claims.Record{Volume: "v"}
		for i := range count {
			claim.NodeID = fmt.Sprintf("i-%017d", i)
			record.Claims = append(record.Claims, claim)
		}
		return fixture.ErrorOf(configMapStore(fakeapi.New().Client()).Put(t.Context(), record))
	}
	claim.Attributes["csistate/pending"] = "true"
	require.NoError(t, fits(2000))
	claim.Attributes["csistate/accessType"] = "mount"
	claim.Attributes["csistate/systemUUID"] = goldenUID
	require.NoError(t, fits(1800), "with a Cluster")
}

func TestTheFirstReleasesUnfinishedReleasesFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(configMapStore(plant(t, golden(t))))
		ledger := fixture.Must(claims.NewLedger(b.Config, claims.Schedule{}))
		(&replica{Ledger: ledger, t: t}).lead()
		calls := after(2*time.Minute, b)
		assert.Equal(t, released("pool/disk-1", "a"), calls, "both are on one node")
		all := goldenClaims()
		assert.Equal(t, []claims.Claim{all[0], all[3]}, fixture.Must(b.Store.Get(t.Context(), "pool/disk-1")).Claims)
	})
}

func TestAConfigMapWithAFinalizerIsAStoreLikeAnyOther(t *testing.T) {
	storetest.Run(t, func(*testing.T) claims.Store {
		client := fakeapi.New().Client()
		client.PrependReactor("create", "configmaps", func(action clienttesting.Action) (bool, runtime.Object, error) {
			cm := action.(clienttesting.CreateAction).GetObject().(*corev1.ConfigMap)
			cm.Finalizers = []string{"example.com/backup"}
			return false, nil, nil
		})
		return configMapStore(client)
	})
}

func TestAnUnreadableRecordIsReportedAndLeft(t *testing.T) {
	good := golden(t).Data["record.json"]
	for want, data := range map[string]string{
		"format version 2":    strings.Replace(good, `"version":1`, `"version":2,"extra":[]`, 1),
		"no format version":   strings.Replace(good, `"version":1,`, "", 1),
		"unknown field":       strings.Replace(good, `"acquired"`, `"extra"`, 1),
		"is not one of":       strings.Replace(good, "NodeDetached", "Parked", 1),
		"has two claims":      strings.Replace(good, `"name":"b"`, `"name":"a"`, 1),
		"does not match":      strings.Replace(good, "disk-1", "disk-2", 1),
		"belongs to":          strings.Replace(good, fixture.Driver, "other", 1),
		"text after":          good + "{}",
		"unexpected EOF":      good[:len(good)/2],
		"cannot be read: EOF": "",
	} {
		cm := golden(t)
		cm.Data["record.json"] = data
		client := plant(t, cm)
		b := newBackend(configMapStore(client))
		b.acquire(t, "good", job("dead", "n"))

		report, err := claims.ReapOnStart(t.Context(), b.Config)
		require.ErrorIs(t, err, claims.ErrUnreadable)
		require.Len(t, report.Failed, 1)
		require.ErrorContains(t, report.Failed[0].Err, want)
		assert.Len(t, report.Released, 1, "the pass goes on")
		require.ErrorIs(t, claims.Acquire(t.Context(), b.Store, "pool/disk-1", job("new", "n")), claims.ErrUnreadable)
		assert.Equal(t, data, fixture.Get(client.CoreV1().ConfigMaps(fixture.Namespace), cm.Name).Data["record.json"])
	}
}

// Whatever is stored, reading it gives either ErrUnreadable or claims that can be written and read again.
func FuzzRecord(f *testing.F) {
	good := golden(f).Data["record.json"]
	noAttributes := strings.Replace(good, `{"targetPath":"/mnt/db"}`, "{}", 1)
	for _, seed := range []string{good, "", "null", `{"version":1}`, noAttributes} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		cm := golden(t)
		cm.Data["record.json"] = data
		store := configMapStore(plant(t, cm))
		record, err := store.Get(t.Context(), "pool/disk-1")
		if err != nil {
			require.ErrorIs(t, err, claims.ErrUnreadable)
			return
		}
		fixture.Must(store.Put(t.Context(), record))
		reread := fixture.Must(store.Get(t.Context(), record.Volume))
		require.Empty(t, cmp.Diff(record.Claims, reread.Claims, cmpopts.EquateEmpty()))
	})
}
