package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// A bundle has the text of each file, by its path.
type bundle map[string]string

func gzipped(data []byte) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	fixture.Must(w.Write(data))
	fixture.Check(w.Close())
	return out.String()
}

// forms returns the paths of a bundle as a directory, and as each kind of archive.
func (b bundle) forms(t *testing.T) []string {
	files := fstest.MapFS{}
	for name, text := range b {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "unpacked"), files))
	var tarred, zipped bytes.Buffer
	tarWriter, zipWriter := tar.NewWriter(&tarred), zip.NewWriter(&zipped)
	require.NoError(t, errors.Join(tarWriter.AddFS(files), tarWriter.Close()))
	require.NoError(t, errors.Join(zipWriter.AddFS(files), zipWriter.Close()))
	return []string{
		filepath.Join(dir, "unpacked"),
		save(t, dir, "bundle.zip", zipped.String()),
		save(t, dir, "bundle.tar", tarred.String()),
		save(t, dir, "bundle.TGZ", gzipped(tarred.Bytes())),
		save(t, dir, "bundle.tar.gz", gzipped(tarred.Bytes())),
	}
}

func compact(obj runtime.Object) string {
	typed(obj)
	return string(fixture.Must(json.Marshal(obj)))
}

// A layout returns where a collector puts an object. group is "" for the core group, as is namespace for none.
type layout func(group, plural, namespace, name string) string

// byPath returns the JSON of the objects that share each path, and their kind.
func (c *cluster) byPath(pathOf layout) (items map[string][]string, kinds map[string]metav1.TypeMeta) {
	items, kinds = map[string][]string{}, map[string]metav1.TypeMeta{}
	for _, obj := range c.objects {
		resource := strings.ToLower(plural(snapshot.Kind(typed(obj))))
		gvk, m := obj.GetObjectKind().GroupVersionKind(), obj.(metav1.Object)
		path := pathOf(gvk.Group, resource, m.GetNamespace(), m.GetName())
		items[path] = append(items[path], compact(obj))
		kinds[path] = metav1.TypeMeta{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind}
	}
	return items, kinds
}

func list(apiVersion, kind string, items ...string) string {
	return fmt.Sprintf(`{"kind":%q,"apiVersion":%q,"items":[%s],"metadata":{}}`,
		kind, apiVersion, strings.Join(items, ","))
}

// mustGather has typed lists in YAML for namespaces, and a file for each other object.
func (c *cluster) mustGather() bundle {
	items, kinds := c.byPath(func(group, plural, namespace, name string) string {
		if group == "" {
			group = "core"
		}
		if namespace == "" {
			return fmt.Sprintf("must-gather.local.1/image/cluster-scoped-resources/%s/%s/%s.yaml", group, plural, name)
		}
		return fmt.Sprintf("must-gather.local.1/image/namespaces/%s/%s/%s.yaml", namespace, group, plural)
	})
	b := bundle{
		"must-gather.local.1/timestamp":                     "2026-03-01 12:00:00",
		"must-gather.local.1/image/etcd_info/members.json":  `[{"id": 1}]`,
		"must-gather.local.1/image/monitoring/alerts.json":  `{"data": [{"labels": {"kind": "Pod"}}]}`,
		"must-gather.local.1/image/monitoring/targets.json": `{"data": [{"labels": {"kind": "Pod"`,
	}
	for path, objects := range items {
		text := objects[0]
		if strings.Contains(path, "/namespaces/") {
			text = list(kinds[path].APIVersion, kinds[path].Kind+"List", objects...)
		}
		b[path] = "---\n" + asYAML(text)
	}
	return b
}

// rancher has a List in YAML for each resource, with "null" for null and for an empty string.
func (c *cluster) rancher() bundle {
	items, _ := c.byPath(func(group, plural, namespace, _ string) string {
		scope := "cluster"
		if namespace != "" {
			scope = "namespaced/" + namespace
		}
		return filepath.Join("bundle/yamls", scope, group, "v1", plural+".yaml")
	})
	const manifest = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: etcd\n  namespace: shop\nspec: {}\n"
	b := bundle{
		"bundle/metadata.yaml":                                            "projectName: example\n",
		"bundle/nodes/n1.zip":                                             "PK\x03\x04",
		"bundle/logs/default/db/db.log":                                   "started",
		"bundle/etc/manifests/etcd.yaml":                                  manifest,
		"bundle/yamls/namespaced/longhorn/longhorn.io/v1beta2/nodes.yaml": asYAML(list("v1", "List")),
	}
	for path, objects := range items {
		text := regexp.MustCompile(`:null,|:"",`).ReplaceAllString(list("v1", "List", objects...), `:"null",`)
		b[path] = asYAML(text)
	}
	return b
}

// troubleshoot has a typed list in JSON for each resource and namespace.
func (c *cluster) troubleshoot() bundle {
	items, kinds := c.byPath(func(_, plural, namespace, _ string) string {
		plural = strings.NewReplacer("persistentvolumeclaims", "pvcs", "persistentvolumes", "pvs").Replace(plural)
		return filepath.Join("bundle/cluster-resources", plural, namespace) + ".json"
	})
	b := bundle{
		"bundle/version.yaml":                       "",
		"bundle/cluster-resources/resources.json":   `[{"apiVersion": "v1", "resources": [{"kind": "Pod"}]}]`,
		"bundle/cluster-resources/pods-errors.json": `["forbidden"]`,
		"bundle/cluster-resources/._pvs.json":       "\x00\x05",
	}
	for path, objects := range items {
		b[path] = list(kinds[path].APIVersion, kinds[path].Kind+"List", objects...)
	}
	return b
}

// velero has a file in JSON for each object.
func (c *cluster) velero() bundle {
	items, _ := c.byPath(func(group, plural, namespace, name string) string {
		scope := "cluster"
		if namespace != "" {
			scope = "namespaces/" + namespace
		}
		return filepath.Join("resources", strings.TrimSuffix(plural+"."+group, "."), scope, name+".json")
	})
	b := bundle{
		"metadata/version": "1.1.0",
		"logs.gz":          gzipped(nil),
		"results.json.gz":  gzipped([]byte("{}")),
		"empty.json":       "",
	}
	for path, objects := range items {
		b[path] = objects[0]
	}
	return b
}

// stuckCluster has a PVC that is Terminating, and a Pod whose mount fails. A Pod is called null.
func stuckCluster() *cluster {
	c := healthyCluster()
	c.pvc.DeletionTimestamp = &longAgo
	c.pvc.Spec.VolumeAttributesClassName = new("")
	pod, _, _, _ := c.addWorkload("null", "null", "null", c.n2)
	pod.Status.Phase = corev1.PodPending
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}}
	c.event(pod, corev1.EventTypeWarning, "FailedMount", "earlier").LastTimestamp = longAgo
	c.add(&eventsv1.Event{
		ObjectMeta: meta(pod.Namespace, "newer-form"),
		Regarding:  corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:       corev1.EventTypeWarning, Reason: "FailedMount", Note: "bad superblock",
		Series: &eventsv1.EventSeries{LastObservedTime: metav1.NewMicroTime(now)},
	})
	return c
}

func TestK13EachCollectorsBundleGivesTheSameFindings(t *testing.T) {
	c := stuckCluster()
	want := plugin(t, c.json(), "check", "-f", "-")
	require.Contains(t, want.stdout, "bad superblock")
	require.True(t, strings.HasSuffix(want.stdout, "2 errors, 0 warnings.\n"), want.stdout)
	assert.Equal(t, want, plugin(t, "", "check", "-f", save(t, t.TempDir(), "dump.json.gz", gzipped([]byte(c.json())))))

	for name, test := range map[string]struct {
		bundle
		skipped int
	}{
		"must-gather":     {c.mustGather(), 4},
		"Rancher":         {c.rancher(), 3},
		"troubleshoot.sh": {c.troubleshoot(), 4},
	} {
		want := want
		want.stdout += fmt.Sprintf("Skipped %d files with no Kubernetes object.\n", test.skipped)
		for _, path := range test.forms(t) {
			assert.Equal(t, want, plugin(t, "", "check", "-f", path), "%s as %s", name, filepath.Base(path))
		}
	}
}

func TestAnEmptyListsPathSaysWhatItIsOf(t *testing.T) {
	c := healthyCluster()
	c.remove(c.pod, c.pvc)
	c.pv.Spec.ClaimRef.Namespace = "shop"
	check := func(b bundle, path, text string) string {
		b[path] = text
		return plugin(t, "", "check", "-f", b.forms(t)[0]).stdout
	}
	const found = "volume-not-unmounted"
	empty, noPods := list("v1", "List"), list("v1", "PodList")
	assert.Contains(t, check(c.rancher(), "bundle/yamls/namespaced/shop/v1/pods.yaml", empty), found+":")
	assert.Contains(t, check(c.troubleshoot(), "bundle/cluster-resources/pods/shop.json", noPods), found+":")
	assert.Contains(t, check(c.mustGather(), "image/namespaces/shop/core/pods.yaml", noPods), found+":")
	assert.NotContains(t, check(c.mustGather(), "image/namespaces/other/core/pods.yaml", noPods), found+":")
	assert.NotContains(t, check(c.rancher(), "namespaced/shop/metrics.k8s.io/v1beta1/pods.yaml", empty), found+":")
}

func TestABrokenFileOfAKindThatIsReadIsAnError(t *testing.T) {
	c := healthyCluster()
	for name, text := range map[string]string{
		"a/anything.json":           compact(c.pv)[:100],
		"a/anything.yaml":           "apiVersion: v1\nitems:\n- apiVersion: v1\n  kind: Node\n  metadata: [\n",
		"a/cut.yaml":                strings.Split(asYAML(compact(c.pv)), "status:")[0],
		"a/persistentvolumes/a.yml": "\x00\x00\x00",
		"a/wrong.json":              strings.Replace(compact(c.va), `"attached":true`, `"attached":7`, 1),
		"a/pods.json.gz":            "not gzip",
		"a/plain.json.gz":           compact(c.pv),
		"a/cut.json.gz":             cutShort(gzipped([]byte(compact(c.pv)))),

		"resources/persistentvolumes/cluster/a.json": "\x00\x00\x00",
	} {
		b := c.velero()
		b[name] = text
		for _, path := range b.forms(t) {
			result := plugin(t, "", "check", "-f", path)
			assert.Equal(t, exitError, result.code, name)
			assert.Contains(t, result.stderr, path+": "+name+": ")
		}
	}
}

// cutShort drops the end of gzip's checksum.
func cutShort(compressed string) string { return compressed[:len(compressed)-5] }

func TestABrokenFileOfAnotherKindIsSkipped(t *testing.T) {
	b := healthyCluster().troubleshoot()
	b["bundle/metrics/plain.json.gz"] = `{"up": 1}`
	b["bundle/metrics/empty.yaml.gz"] = ""
	b["bundle/metrics/cut.json.gz"] = cutShort(gzipped([]byte(`{"up": 1}`)))
	b["bundle/metrics/long.json.gz"] = cutShort(gzipped([]byte(`{"up": "` + strings.Repeat("1", 1<<20) + `"}`)))
	want := outcome{stdout: "Nothing is wrong.\nSkipped 8 files with no Kubernetes object.\n"}
	for _, path := range b.forms(t) {
		assert.Equal(t, want, plugin(t, "", "check", "-f", path), filepath.Base(path))
	}
}

// Velero's archive does not record the backup's label selector, nor its other filters.
func TestWhatAVeleroBackupLacksIsUnknown(t *testing.T) {
	for name, unselected := range map[string]func(*cluster) runtime.Object{
		"Pod":              func(c *cluster) runtime.Object { return c.pod },
		"PVC":              func(c *cluster) runtime.Object { return c.pvc },
		"PV":               func(c *cluster) runtime.Object { return c.pv },
		"VolumeAttachment": func(c *cluster) runtime.Object { return c.va },
		"Node":             func(c *cluster) runtime.Object { return c.n1 },
		"CSINode":          func(c *cluster) runtime.Object { return c.csiNode },
	} {
		c := healthyCluster()
		c.remove(unselected(c))
		result := plugin(t, "", "check", "-f", c.velero().forms(t)[0])
		assert.Zero(t, result.code, "without a %s: %s", name, result.stdout)
		assert.Contains(t, result.stdout, "(a Velero backup may have only some)", name)
	}
}

func TestAVeleroBackupsOwnObjectsAreChecked(t *testing.T) {
	c := stuckCluster()
	whole := save(t, t.TempDir(), "dump.json", c.json())
	for _, path := range c.velero().forms(t) {
		result := plugin(t, "", "check", "-f", path, "-n", fixture.Namespace)
		assert.Contains(t, result.stdout, "bad superblock")
		assert.Contains(t, result.stdout, "2 errors, 0 warnings.\nSkipped 4 files")
		assert.NotContains(t, plugin(t, "", "check", "-f", whole, "-f", path).stdout, "Velero")
		assert.NotContains(t, plugin(t, "", "check", "-f", path, "-f", whole).stdout, "Velero")
	}
}

func TestAnArchiveThatIsCutShortIsAnError(t *testing.T) {
	for _, path := range stuckCluster().mustGather().forms(t) {
		if ext := filepath.Ext(path); ext != ".zip" && ext != ".gz" {
			continue
		}
		whole := string(fixture.Must(os.ReadFile(path)))
		for length := len(whole) - 1; length >= 0; length -= 1 + (len(whole)-length)/10 {
			result := plugin(t, "", "check", "-f", save(t, t.TempDir(), filepath.Base(path), whole[:length]))
			require.Equal(t, exitError, result.code, "%s after %d bytes", path, length)
		}
	}
}

func TestAnArchivePastTheLimitsIsRefused(t *testing.T) {
	dir := t.TempDir()
	var tarred, zipped bytes.Buffer
	require.NoError(t, tar.NewWriter(&tarred).WriteHeader(&tar.Header{Name: "huge.log", Size: 9 << 30}))
	zipWriter := zip.NewWriter(&zipped)
	fixture.Must(zipWriter.CreateRaw(&zip.FileHeader{Name: "huge.json", UncompressedSize64: 9 << 30}))
	require.NoError(t, zipWriter.Close())
	for name, data := range map[string]string{"a.tar": tarred.String(), "a.zip": zipped.String()} {
		assert.Contains(t, plugin(t, "", "check", "-f", save(t, dir, name, data)).stderr, "more than 8 GiB unpacked")
	}

	tarred.Reset()
	require.NoError(t, tar.NewWriter(&tarred).WriteHeader(&tar.Header{Name: "a"}))
	thousand := gzipped(bytes.Repeat(tarred.Bytes(), 1000))
	many := save(t, dir, "many.tgz", strings.Repeat(thousand, 1001))
	assert.Contains(t, plugin(t, "", "check", "-f", many).stderr, "more than 1000000 entries")
}

// The shapes are those that take the most memory for their length.
func TestK16TheLargestObjectsFitUnderACapOnMemory(t *testing.T) {
	if path := os.Getenv("DUMP_TO_CHECK"); path != "" {
		fmt.Print(plugin(t, "", "check", "-f", path))
		return
	}
	const status = `{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"},"status":`
	for size, want := range map[int]string{4<<20 - 200: "found nothing wrong", 15_000_000: "more than 4 MiB"} {
		for name, text := range map[string]string{
			"a.json": status + `{"images":[{}` + strings.Repeat(",{}", size/3) + "]}}",
			"a.yaml": "--- " + status + `{"images":[{}` + strings.Repeat(",{}", size/3) + "]}}\n",
			"b.yaml": "--- " + status + `{"more":[a` + strings.Repeat(",a", size/2) + "]}}\n",
		} {
			cmd := exec.Command("sh", "-c", `ulimit -d 1048576 && exec "$0" "$1"`, os.Args[0], "-test.run="+t.Name())
			cmd.Env = append(os.Environ(), "GOGC=100", "DUMP_TO_CHECK="+save(t, t.TempDir(), name, text+text))
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s of %d bytes: %.300s", name, size, output)
			assert.Contains(t, string(output), want)
		}
	}
}
