// Model-written text for calibration. The kinds take turns, so that any start of it is varied.

#include "text/corpus.h"

namespace bitpress {

std::string_view builtin_text() {
  return R"text(The harbour at Velden silted up three times before anyone thought to ask where the sand came from. Each dredging cost the town about a fifth of its yearly income, and each lasted barely a generation. It was a surveyor, hired in 1847 for an unrelated dispute over grazing rights, who noticed that the hills upstream had been stripped of their beech woods, and that the river ran brown for days after every storm. His report was ignored for eleven years. When the council finally bought the slopes and replanted them, the channel stayed open, although by then most of the trade had moved to the railway.
def merge_intervals(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the sorted union of closed intervals."""
    merged = []
    for start, end in sorted(intervals):
        if start > end:
            raise ValueError(f"bad interval: {start} > {end}")
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged

assert merge_intervals([(5, 8), (1, 3), (2, 4)]) == [(1, 4), (5, 8)]
User: My bread keeps coming out dense, even though the dough doubles. What am I doing wrong?
Assistant: If it doubles, your yeast is fine, so the trouble is probably later on. The usual causes are:
1. **Too short a second rise.** Press the shaped loaf gently: the dent should fill back slowly.
2. **Too much flour.** Weigh it if you can, since a cup may hold anything from 120 to 160 grams.
3. **A cool oven.** Let it heat for at least 25 minutes at 230 °C (450 °F).
Which flour are you using? Whole wheat needs more water than white.
Theorem. For every integer $n \ge 1$, $\sum_{k=1}^{n} k^3 = \left(\frac{n(n+1)}{2}\right)^2$.
Proof. For $n = 1$ both sides equal 1. Suppose that the claim holds for $n$. Adding $(n+1)^3$ gives
$$\frac{n^2 (n+1)^2}{4} + (n+1)^3 = \frac{(n+1)^2 (n^2 + 4n + 4)}{4} = \frac{(n+1)^2 (n+2)^2}{4},$$
which is the claim for $n + 1$. For example, 1 + 8 + 27 + 64 = 100 = 10^2.
La semana pasada el ayuntamiento aprobó un plan para ampliar el carril bici hasta el hospital. Los vecinos temen perder aparcamientos, pero los comerciantes esperan que haya más clientes.
Le musée restera fermé jusqu'au printemps, car la toiture doit être entièrement refaite. Les œuvres ont été transportées dans un dépôt à l'extérieur de la ville.
这条河发源于西部的高原，全长约八百公里。每年夏天雨水增多，下游的农民都要提前加固堤坝。近年来，当地政府开始在两岸植树，水质也有了明显的改善。
"You said you'd be back by six," Marta said, without looking up from the sink.
"I know. The bus never came." He hung his wet coat on the wrong hook, as he always did, and waited. The kitchen smelled of onions and of something that had been left on too long. On the table lay the letter, still unopened, exactly where he had put it that morning.
"Aren't you going to read it?" she asked.
"I already know what it says."
She turned off the tap. "Then it can't hurt you, can it?"
{"role": "assistant", "tool_calls": [{"id": "call_81f3", "type": "function", "function": {"name": "get_forecast", "arguments": {"city": "Nairobi", "days": 3, "units": "metric"}}}]}
{"role": "tool", "tool_call_id": "call_81f3", "content": {"high": [24.5, 26.0, 22.1], "rain_mm": [0, 1.2, 14.8], "warning": null}}
Cells make most of their ATP in the mitochondria. Electrons from NADH pass along a chain of protein complexes in the inner membrane, and the energy that they give up pumps protons out of the matrix. The protons flow back through ATP synthase, turning it like a water wheel. Oxygen is needed only at the very end, as the final acceptor of the electrons; cyanide is deadly because it blocks that last step. In brown fat, a protein called thermogenin lets the protons leak, so that the energy appears as heat.
#include <stdio.h>
#include <stdlib.h>

typedef struct node { int key; struct node *left, *right; } node;

static node *insert(node *root, int key) {
    if (root == NULL) {
        node *n = calloc(1, sizeof *n);
        if (!n) { perror("calloc"); exit(EXIT_FAILURE); }
        n->key = key;
        return n;
    }
    /* Duplicates are ignored. */
    if (key < root->key) root->left = insert(root->left, key);
    else if (key > root->key) root->right = insert(root->right, key);
    return root;
}
Shares fell 3.2% on Tuesday after the company cut its forecast for the full year, blaming weak demand in Europe and higher shipping costs. Revenue for the third quarter was $4.87 billion, down from $5.10 billion a year earlier. "We are not satisfied with these results," the chief executive told analysts, adding that about 1,200 jobs would go by March. The central bank, which meets next week, is widely expected to leave interest rates unchanged.
Question: A train leaves at 9:40 and travels 210 km at 84 km/h. It then waits 15 minutes and covers another 66 km at 72 km/h. When does it arrive?
Answer: The first part takes 210 / 84 = 2.5 hours, or 150 minutes. The second takes 66 / 72 of an hour, which is 55 minutes. With the wait, that makes 150 + 15 + 55 = 220 minutes, or 3 hours 40 minutes. The train arrives at 13:20.
Wer eine Wohnung mieten möchte, sollte den Vertrag sorgfältig lesen und alle Schäden beim Einzug schriftlich festhalten. Die Kaution darf höchstens drei Monatsmieten betragen.
Вчера вечером в городе выпал первый снег, и движение на дорогах почти остановилось. Синоптики обещают, что к выходным снова потеплеет.
駅前に新しい図書館ができました。平日は夜九時まで開いているので、仕事の帰りに寄る人も多いそうです。
export async function fetchOrders(userId: string, signal?: AbortSignal): Promise<Order[]> {
  const response = await fetch(`/api/v2/users/${encodeURIComponent(userId)}/orders`, { signal });
  if (!response.ok) {
    throw new Error(`Request failed with status ${response.status}`);
  }
  const { items } = await response.json();
  return items.filter((order) => order.total > 0).sort((a, b) => b.createdAt - a.createdAt);
}
The album was recorded over nine days in a converted chapel, and released in October 1974 to mixed reviews. Critics praised the singer's voice but found the arrangements cluttered; it peaked at number 38 and left the chart after five weeks. The band split up the following summer. Its reputation grew during the 1990s, when several of the songs were sampled by younger artists, and a remastered edition appeared in 2004 with six previously unreleased tracks.
## Installation

| Option | Default | Description |
| --- | --- | --- |
| `--port` | 8080 | The port to listen on |
| `--workers` | 4 | How many requests are served at once |

```bash
git clone "$REPO" && cd server
for f in conf/*.yaml; do sed -i 's/debug: true/debug: false/' "$f"; done
make -j"$(nproc)" 2>&1 | tee build.log
```
The Tenant shall not assign this Agreement, or sublet any part of the Premises, without the prior written consent of the Landlord, which shall not be unreasonably withheld. If any provision is held to be invalid, the remaining provisions shall continue in full force. Notice under Section 12(b) is deemed given three (3) business days after it is posted.
honestly didn't expect much for the price but these boots are great!! wore them all weekend in the rain, no leaks, no blisters 😊 only complaint is the laces are way too long lol. would def buy again, just go half a size up
SELECT c.name, COUNT(o.id) AS orders, ROUND(SUM(o.amount), 2) AS total
FROM customers AS c
LEFT JOIN orders AS o ON o.customer_id = c.id AND o.placed_at >= '2023-01-01'
GROUP BY c.name
HAVING COUNT(o.id) > 5
ORDER BY total DESC LIMIT 20;
Can a person be blamed for what they could not have avoided? Most of us think not, and yet we judge the careless driver who hits a child far more harshly than the equally careless one who meets an empty road. The difference between them is only luck. Some philosophers conclude that our judgments are simply confused; others reply that to live among other people is to own the results of our actions, whether or not we controlled them.
User: Summarize this in one sentence and translate it into Portuguese: "The meeting has been moved from Monday to Thursday because two of the speakers are ill."
Assistant: Summary: Illness has moved the meeting to Thursday.
Portuguese: A reunião foi adiada para quinta-feira por motivo de doença.
User: Thanks! Can you make it sound more formal?
Assistant: Certainly: "Informamos que, por motivos de saúde, a reunião foi transferida para quinta-feira."
impl<T: Ord> Heap<T> {
    pub fn push(&mut self, value: T) {
        self.items.push(value);
        let mut i = self.items.len() - 1;
        while i > 0 && self.items[i] > self.items[(i - 1) / 2] {
            self.items.swap(i, (i - 1) / 2);
            i = (i - 1) / 2;
        }
    }
}
A 62-year-old man presented with two days of chest pain and shortness of breath. His blood pressure was 148/92 mmHg and his pulse 104. In a randomized trial of 2,316 such patients, early treatment lowered mortality at 30 days from 9.4% to 7.1% (hazard ratio 0.74; 95% CI, 0.58 to 0.95; P = 0.02), at the cost of slightly more bleeding.
تقع المدينة القديمة على تلة تطل على البحر، وتشتهر بأسواقها الضيقة وبيوتها البيضاء.
किसानों को इस साल अच्छी बारिश की उम्मीद है।
주말에는 가족과 함께 가까운 산에 올라가서 점심을 먹었습니다.
Il treno per Milano partirà con venti minuti di ritardo. Ci scusiamo per il disagio.
The visitors led 2–0 at half-time, but a red card in the 58th minute changed the match. The home side equalised with two headers from corners, and won it deep in stoppage time, when a long shot struck the post and went in off the goalkeeper's back. They now stand fourth in the league, three points behind the leaders, with a game in hand.
Let $f(x) = x e^{-x}$ for $x \ge 0$. Then $f'(x) = (1 - x) e^{-x}$, so the only maximum is at $x = 1$. Integrating by parts, $\int_0^\infty x e^{-x}\,dx = 1$, so $f$ is a probability density; its mean is $\Gamma(3) = 2$. A matrix $A \in \mathbb{R}^{n \times n}$ is invertible if and only if $\det A \neq 0$, that is, if no eigenvalue $\lambda_i$ is zero.
public final class RateLimiter {
    private final Map<String, Deque<Long>> calls = new ConcurrentHashMap<>();

    public synchronized boolean allow(String client, long nowMillis) {
        Deque<Long> recent = calls.computeIfAbsent(client, k -> new ArrayDeque<>());
        while (!recent.isEmpty() && nowMillis - recent.peekFirst() > 60_000L) {
            recent.removeFirst();  // older than a minute
        }
        return recent.size() < 100 && recent.add(nowMillis);
    }
}
Dear Ms. Okafor,
Thank you for your message of 14 May. I am sorry that the parcel arrived damaged. A replacement will be sent tomorrow, and you do not need to return the original. Please let me know if there is anything else that I can do.
Kind regards,
Customer Service
By the autumn of the second year the siege had become a contest of hunger. The king, who had expected the city to fall within weeks, could no longer pay his mercenaries, and disease was spreading through the camp. When a relief fleet of forty ships broke the blockade on 3 November, he burned his engines and withdrew to the north. The treaty signed the next spring restored the old border, but it left open the question of the succession, which would cause two further wars.
<section class="card">
  <h2 id="title">Sign in</h2>
  <form method="post" action="/login">
    <input type="email" name="email" placeholder="Email" required>
    <button type="submit" style="margin-top: 8px; color: #1a73e8;">Continue</button>
  </form>
</section>
Which of the following best explains why the seasons change?
A. The Earth's distance from the Sun varies.
B. The Earth's axis is tilted.
C. The Sun's output rises and falls.
D. The Moon blocks some of the light.
Let me think. If distance were the cause, both hemispheres would have summer at once, and they don't. Wait, the Earth is actually nearest to the Sun in January. So the answer is B.
Traceback (most recent call last):
  File "train.py", line 87, in <module>
    loss = criterion(model(batch["input"]), batch["label"])
RuntimeError: shape mismatch, expected [32, 10] but got [32]
2024-03-18 07:42:11,503 WARN  [pool-2] retrying in 4s (attempt 3/5): connection reset by peer
The tide goes out and leaves the boats
leaning on their shadows in the mud;
a heron waits, as if the sea
had promised it would not be long.
To make the soup, soften two chopped onions in olive oil, then add 250 g of red lentils, a teaspoon of cumin and a litre of stock. Simmer for twenty minutes, stirring now and then, until the lentils fall apart. Season with salt and the juice of half a lemon. It keeps for three days in the fridge, and freezes well.
func (s *Store) Get(ctx context.Context, id int64) (*User, error) {
	var u User
	err := s.db.QueryRowContext(ctx, "SELECT id, name FROM users WHERE id = $1", id).Scan(&u.ID, &u.Name)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, ErrNotFound
	} else if err != nil {
		return nil, fmt.Errorf("get user %d: %w", id, err)
	}
	return &u, nil
}
The species is found in damp forests from sea level to about 1,800 metres (5,900 ft). Adults are 11 to 14 cm long, olive above and pale yellow below, and the male has a black throat. It feeds mainly on insects, which it takes from the undersides of leaves. The female lays two or three eggs in a cup of moss, and both parents feed the young. Although its range is shrinking, it is not yet considered to be threatened.
机器学习模型在训练数据上表现很好，并不代表它在新数据上也同样可靠。为了避免过拟合，我们通常把数据分成训练集和测试集，并且只在最后使用测试集。
Pemerintah akan membangun jembatan baru tahun depan. Hôm nay trời đẹp nên chúng tôi đi dạo quanh hồ. Yarın sabah erkenden yola çıkacağız. Pociąg do Krakowa odjeżdża z peronu drugiego.
class Cache:
    def __init__(self, capacity=128):
        self.capacity = capacity
        self._items = collections.OrderedDict()

    def get(self, key, default=None):
        try:
            self._items.move_to_end(key)
        except KeyError:
            return default
        return self._items[key]

    def put(self, key, value):
        self._items[key] = value
        # Drop the entry that was used least recently.
        if len(self._items) > self.capacity:
            self._items.popitem(last=False)
When two computers open a connection, neither knows how much the network between them can carry. The sender therefore begins slowly and doubles its rate with each round trip, until a packet is lost; it then halves the rate and probes upward more gently. This simple rule shares a link fairly among many users without any central control, but it works badly over radio, where packets are often lost for reasons that have nothing to do with congestion.
)text";
}

}  // namespace bitpress
