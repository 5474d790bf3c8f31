# Has each client, none of which reads a proxy's variables, ask the server that $1 names.
. ../probe.bash
server=$1
key=$PWD/../key

java-url() {
  echo 'class Get { public static void main(String[] a) throws Exception { new java.net.URL(a[0]).openStream().transferTo(System.out); } }' >Get.java
  java -XX:TieredStopAtLevel=1 Get.java "http://$server:8080/"
}

maven() {
  echo "<project><modelVersion>4.0.0</modelVersion><artifactId>child</artifactId>
    <parent><groupId>com.example</groupId><artifactId>parent</artifactId><version>1</version><relativePath/></parent>
    <repositories><repository><id>central</id><url>http://$server:8080/</url></repository></repositories></project>" >pom.xml
  echo '<settings/>' >settings.xml # Maven's own blocks plain HTTP
  MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn --batch-mode --global-settings settings.xml "-Dmaven.repo.local=$PWD/local" validate >&2
  test -f local/com/example/parent/1/parent-1.pom && echo served
}

git-ssh() {
  install -m 600 "$key" key
  GIT_SSH_COMMAND='ssh -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=known' git clone -q "ssh://tester@$server:2222/~/repository" clone
  git -C clone log --format=%s
}

node-fetch() { env -u NODE_USE_ENV_PROXY node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' "http://$server:8080/"; }

postgres() { psql "postgres://tester@$server/postgres" --no-psqlrc -Atc "select 'served'"; }

for name in java-url maven git-ssh node-fetch postgres; do probe $name; done
